"""Spatial independent component analysis."""
