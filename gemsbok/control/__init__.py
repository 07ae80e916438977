"""A model's control topic: what is archived, built, asked for and in effect."""

from gemsbok.control.follower import Control

__all__ = ["Control"]
