"""Architectures, checkpoint readers, and the split of a classifier into encoder and head."""
