"""Named data sets, folders and files become examples."""
