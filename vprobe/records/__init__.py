"""What was measured of a model, and its stored form (docs/reference/formats.md). Nothing here imports torch."""
