"""Predictors of the generalization gap, and their registry (docs/measures.md)."""
