"""Gemsbok's exceptions, grouped by what the caller can do about them.

GemsbokError
├── BadInput      change the request or the file
│   ├── BadRow
│   ├── TooLarge
│   └── WrongType
├── NotFound      ask for something that exists
│   └── UnknownId
├── Refused       use another key, host or origin
├── Unavailable   try again
├── BadSettings   change the settings
└── Damaged       a stored file or a record is not what it claims to be
"""

from collections.abc import Iterable
from difflib import get_close_matches


class GemsbokError(Exception):
    """The root. Its text is written for the user; `status` is the HTTP answer."""

    status = 500


class BadInput(GemsbokError):
    status = 400


class BadRow(BadInput):
    """One row is at fault. `row` counts from 1."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"


class TooLarge(BadInput):
    status = 413


class WrongType(BadInput):
    status = 415


class NotFound(GemsbokError):
    status = 404


class UnknownId(NotFound):
    """The model has no such user, item or word. The text is the id alone, as in Oryx."""


class Refused(GemsbokError):
    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(GemsbokError):
    status = 503


class BadSettings(GemsbokError):
    pass


class Damaged(GemsbokError):
    pass


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not known, and which known name is nearest."""
    nearest = get_close_matches(name[:200], list(known), n=1, cutoff=0)
    hint = f"; the nearest is {nearest[0]!r}" if nearest else ""
    return f"unknown {what} {name[:200]!r}{hint}"
