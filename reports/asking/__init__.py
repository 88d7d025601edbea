"""The benchmark of `ask`."""
