"""Gemsbok: self-hosted real-time machine learning on Kafka.

Each name is imported when it is first used, so that the client costs nothing of the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemsbok.app import App as App
    from gemsbok.app import History as History
    from gemsbok.app import Model as Model
    from gemsbok.app import Score as Score
    from gemsbok.client import Client as Client
    from gemsbok.kinds import EventApp as EventApp
    from gemsbok.kinds import LineApp as LineApp
    from gemsbok.routes import Query as Query
    from gemsbok.settings import Section as Section

_HOMES = {
    "App": "app",
    "History": "app",
    "Model": "app",
    "Score": "app",
    "Client": "client",
    "EventApp": "kinds",
    "LineApp": "kinds",
    "Query": "routes",
    "Section": "settings",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gemsbok' has no attribute {name!r}")
    return getattr(import_module(f"gemsbok.{_HOMES[name]}"), name)
