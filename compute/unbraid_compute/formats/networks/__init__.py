"""Connectivity in its usual forms, as subjects x edges."""
