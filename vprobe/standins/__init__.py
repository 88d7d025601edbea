"""Stand-ins for test data: labelled inputs that are made from the training set alone (docs/reference/stand-ins.md)."""
