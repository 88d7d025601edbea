"""Predictors of the generalization gap, and their registry (docs/reference/measures.md)."""
