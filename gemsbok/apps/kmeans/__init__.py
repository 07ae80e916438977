"""Clustering by k-means."""
