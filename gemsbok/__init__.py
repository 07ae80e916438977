"""Gemsbok: self-hosted real-time machine learning on Kafka."""
