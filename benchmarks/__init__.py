"""Speed and memory beside baselines. Run `python -m benchmarks --help`."""
