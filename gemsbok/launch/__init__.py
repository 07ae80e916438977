"""Starts a whole deployment on one machine: the broker, Ray and the services."""
