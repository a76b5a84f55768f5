"""Markov random fields on two-dimensional lattices: sampling, fitting and segmentation."""
