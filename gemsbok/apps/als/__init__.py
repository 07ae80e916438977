"""The recommender: alternating least squares, live user vectors and exact top-N."""
