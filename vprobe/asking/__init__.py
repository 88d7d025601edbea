"""Questions about unlabelled inputs: how they are drawn, written down and read back."""
