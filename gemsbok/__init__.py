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
    from gemsbok.app import packed as packed
    from gemsbok.app import unpacked as unpacked
    from gemsbok.client import AsyncClient as AsyncClient
    from gemsbok.client import Client as Client
    from gemsbok.client import HeldBack as HeldBack
    from gemsbok.dataflow import Flow as Flow
    from gemsbok.dataflow import by_hash as by_hash
    from gemsbok.errors import BadInput as BadInput
    from gemsbok.errors import BadRow as BadRow
    from gemsbok.errors import BadSettings as BadSettings
    from gemsbok.errors import GemsbokError as GemsbokError
    from gemsbok.errors import NotFound as NotFound
    from gemsbok.errors import Refused as Refused
    from gemsbok.errors import TooLarge as TooLarge
    from gemsbok.errors import Unavailable as Unavailable
    from gemsbok.errors import UnknownId as UnknownId
    from gemsbok.kinds import EventApp as EventApp
    from gemsbok.kinds import LineApp as LineApp
    from gemsbok.replies import COUNTS as COUNTS
    from gemsbok.replies import JSON as JSON
    from gemsbok.replies import NUMBER as NUMBER
    from gemsbok.replies import NUMBERS as NUMBERS
    from gemsbok.replies import RAW as RAW
    from gemsbok.replies import SCORES as SCORES
    from gemsbok.replies import STRINGS as STRINGS
    from gemsbok.replies import Shape as Shape
    from gemsbok.rescoring import Candidates as Candidates
    from gemsbok.rescoring import Rescorer as Rescorer
    from gemsbok.routes import Ask as Ask
    from gemsbok.routes import Query as Query
    from gemsbok.routes import Write as Write
    from gemsbok.settings import Section as Section
    from gemsbok.table.app import TableApp as TableApp
    from gemsbok.table.features import Features as Features
    from gemsbok.table.settings import TableSettings as TableSettings
    from gemsbok.table.settings import TargetSettings as TargetSettings

_HOMES = {
    "App": "app",
    "History": "app",
    "Model": "app",
    "Score": "app",
    "AsyncClient": "client",
    "Client": "client",
    "HeldBack": "client",
    "BadInput": "errors",
    "BadRow": "errors",
    "BadSettings": "errors",
    "GemsbokError": "errors",
    "NotFound": "errors",
    "Refused": "errors",
    "TooLarge": "errors",
    "Unavailable": "errors",
    "UnknownId": "errors",
    "EventApp": "kinds",
    "LineApp": "kinds",
    "Candidates": "rescoring",
    "Rescorer": "rescoring",
    "Query": "routes",
    "Section": "settings",
    "Features": "table.features",
    "TableApp": "table.app",
    "TableSettings": "table.settings",
    "TargetSettings": "table.settings",
    "packed": "app",
    "unpacked": "app",
    "Flow": "dataflow",
    "by_hash": "dataflow",
    "COUNTS": "replies",
    "JSON": "replies",
    "NUMBER": "replies",
    "NUMBERS": "replies",
    "RAW": "replies",
    "SCORES": "replies",
    "STRINGS": "replies",
    "Shape": "replies",
    "Ask": "routes",
    "Write": "routes",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gemsbok' has no attribute {name!r}")
    return getattr(import_module(f"gemsbok.{_HOMES[name]}"), name)
