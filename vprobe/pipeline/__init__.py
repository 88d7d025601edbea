"""The one way from a request to a record, for Python, the command line and the zoo (docs/reference/architecture.md)."""
