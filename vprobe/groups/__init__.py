"""Which training examples belong together, such as one patient's visits or one photograph's copies."""
