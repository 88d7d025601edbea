"""Measures inside a training loop. Each framework has its own file, so that none needs the other installed."""
