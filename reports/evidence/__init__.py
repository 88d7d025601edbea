"""How `rank` and `assess` compare with cross-validation, on data with groups and without."""
