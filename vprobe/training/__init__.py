"""Training with or on a representation: DIB, and new heads."""
