"""What was measured of a model, and its stored form (docs/formats.md). Nothing here imports torch."""
