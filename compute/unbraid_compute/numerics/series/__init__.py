"""Preprocessing of time series that ICA, group ICA and DICA share."""
