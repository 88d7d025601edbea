"""Checkpoints whose preprocessing and order of classes are known, for `python -m benchmarks guesses`."""
