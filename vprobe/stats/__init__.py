"""Statistics over a table of models. Nothing here reads or writes a file."""
