"""Every guess about a checkpoint is made here, before anything is measured (docs/reference/architecture.md)."""
