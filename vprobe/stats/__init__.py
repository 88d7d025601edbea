"""Rank statistics over a table of models. Nothing here imports torch."""
