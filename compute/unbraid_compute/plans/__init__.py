"""Plans: one fit, a grid search or a rerun ensemble. Each is written once, for every method."""
