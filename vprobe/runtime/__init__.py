"""Devices, seeds, workers, progress, atomic files and users' code."""
