"""Distributional ICA: a mixture over the columns, then ICA of its log-odds."""
