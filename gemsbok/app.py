"""What an app is. Services know no algorithm, and apps know no Kafka."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import pyarrow as pa
from numpy.typing import NDArray

from gemsbok.clock import Clock
from gemsbok.dataflow import Flow
from gemsbok.errors import BadSettings, unknown
from gemsbok.routes import Query, Write
from gemsbok.settings import ModelSettings, Section, validated
from gemsbok_schemas import arrow_schema

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Trained = Mapping[str, Array | Iterable[Array]]  # a long array may come in pieces
Tables = Mapping[str, pa.Table]
S = TypeVar("S", bound=Section)


class Model(ABC):
    """A generation and the live changes on top of it.

    One thread changes it at a time, while queries may be reading it in others.
    """

    @abstractmethod
    def learn(self, rows: pa.Table) -> Tables:
        """In the speed layer: take in new rows, and return what changed."""

    @abstractmethod
    def apply(self, changes: Tables) -> None:
        """Take over what `learn` or `changes` returned on another copy. Each comes once."""

    @abstractmethod
    def changes(self) -> Tables:
        """All that changed since the generation, enough for a fresh copy to go on learning."""


class Reader(Protocol):
    def __call__(self, columns: Sequence[str]) -> Flow: ...


@dataclass(frozen=True)
class History:
    """What a build learns from. `read(columns)` gives tables of them, in the order of the log."""

    read: Reader
    rows: int
    now: int


class App(ABC, Generic[S]):
    Settings: type[S]
    record: ClassVar[str]  # the Avro record on its input topic, whose fields are its columns
    reads: ClassVar[str]  # how `gemsbok ingest` reads a file for it: "events" or "lines"
    format: ClassVar[int] = 1  # raise it when `load` can no longer read older generations
    writes: ClassVar[Sequence[Write]] = ()
    queries: ClassVar[Sequence[Query]] = ()

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def schema(self) -> pa.Schema:
        return arrow_schema(self.record)

    @abstractmethod
    def check(self, rows: pa.Table) -> None:
        """Before rows are written: raise `BadRow` for the first that is unfit."""

    @abstractmethod
    def train(self, history: History) -> Trained:
        """In batch: build a generation. An error fails the build and is shown in `status`."""

    @abstractmethod
    def load(self, arrays: Arrays, clock: Clock) -> Model:
        """Open a generation's read-only arrays, and leave nothing for a query to compile."""

    def urgent(self, rows: pa.Table) -> pa.Table:
        """Those rows of a backfill that may not wait for the next build."""
        return rows.slice(0, 0)

    def warm(self) -> None:
        """At start: compile whatever `load` will need."""


def create_app(name: str, model: ModelSettings) -> App[Any]:
    """The app that a model's settings name, with its own settings checked."""
    found = entry_points(group="gemsbok.apps")
    if model.app not in found.names:
        raise BadSettings(f"models.{name}.app: {unknown('app', model.app, found.names)}")
    kind: type[App[Any]] = found[model.app].load()
    own, known = model.model_extra or {}, kind.Settings.model_fields
    for key in sorted(own.keys() - known.keys()):
        raise BadSettings(
            f"models.{name}: {unknown('key', key, [*known, *ModelSettings.model_fields])}"
        )
    return kind(validated(kind.Settings, own, "models", name))
