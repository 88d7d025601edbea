"""The kinds of input, each as the user stored it: images, rows of a table, texts and tensors."""
