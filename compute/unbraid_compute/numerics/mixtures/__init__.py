"""Mixtures over the columns of a matrix, in families whose log-density is linear in statistics."""
