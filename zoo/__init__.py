"""Sweeps of classifiers: grids, training, and the store of runs."""
