"""Numerical steps that methods share."""
