"""A dataset: a matrix that remembers what its rows and columns are."""
