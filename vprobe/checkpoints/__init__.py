"""A file from anyone's training script becomes a model, with the preprocessing that it was trained on."""
