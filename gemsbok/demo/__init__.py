"""`gemsbok demo`."""
