"""Nuisances, predictive families, and the fitter that trains many probes at once."""
