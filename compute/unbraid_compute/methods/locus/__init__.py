"""LOCUS: sources of connectivity that are networks of low rank, sparse over edges."""
