"""Records and users' tables become one table of models."""
