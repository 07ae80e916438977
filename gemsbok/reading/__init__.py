"""Request bodies and files, as validated Arrow tables."""
