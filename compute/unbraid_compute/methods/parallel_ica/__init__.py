"""Parallel ICA: one ICA per modality, with loadings that are linked across modalities."""
