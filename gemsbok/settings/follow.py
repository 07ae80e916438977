"""A topic of someone else's that a model takes its events from."""

from gemsbok.settings.base import Section


class Follow(Section):
    topic: str
