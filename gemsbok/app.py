"""What an app is. Services know no algorithm, and apps know no Kafka."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from gemsbok import tables
from gemsbok.clock import Clock
from gemsbok.dataflow import Flow
from gemsbok.evaluation import Plan, Report
from gemsbok.routes import EVENTS, Query, Write
from gemsbok.settings import Section
from gemsbok_schemas import arrow_schema

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Trained = Mapping[str, Array | Iterable[Array]]  # a long array may come in pieces
Tables = Mapping[str, pa.Table]
S = TypeVar("S", bound=Section)
CHOICES = "choices"  # an array of this name is a `packed` dict, which `status` shows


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

    def learn_extra(self, kind: str, rows: pa.Table) -> Tables:
        """As `learn`, for rows of one of its app's `extras`."""
        raise NotImplementedError(f"{type(self).__name__} lacks learn_extra")


@dataclass(frozen=True)
class Extra:
    """Rows of another kind than events. A row replaces any earlier one with the same `key`."""

    schema: pa.Schema  # with `time`
    key: str
    check: Callable[[pa.Table], None]  # as `App.check`


class Reader(Protocol):
    def __call__(self, columns: Sequence[str] | None = None) -> Flow: ...


@dataclass(frozen=True)
class History:
    """What a build learns from. `read(columns)` gives tables of them, in the order of the log.

    `extra(kind)` gives the latest row for each key, or None if there is no row.
    """

    read: Reader
    rows: int
    now: int
    trial: bool = False  # the model will be scored, and never served
    extra: Callable[[str], pa.Table | None] = lambda kind: None


@dataclass(frozen=True)
class Score:
    """How well a model does on rows that it has not seen. Only like measures are compared."""

    measure: str  # such as "accuracy of income"
    value: float
    baseline: float  # the same measure of a trivial model
    error: float = 0  # the standard error of `value`
    lower_is_better: bool = False
    others: Mapping[str, float] = field(default_factory=dict)  # recorded, and not compared


class Unsettled(Exception):
    """Raised by a write that has to wait until something is inferred from a model's first rows.

    The first proposal to reach Kafka becomes `App.inferred`, and the write is tried again.
    """

    def __init__(self, proposal: str) -> None:
        super().__init__(proposal)
        self.proposal = proposal


class App(ABC, Generic[S]):
    """Subclass it through `EventApp`, `LineApp` or `TableApp`, which say what its rows are."""

    Settings: type[S] = Section  # type: ignore[assignment]
    record: ClassVar[str]  # the Avro record on its input topic
    reads: ClassVar[str]  # how `gemsbok ingest` reads a file for it: "events", "lines" or "rows"
    timed: ClassVar[bool] = False  # whether it is tested on the latest rows, or on random ones
    sample_rows: ClassVar[int] = 50_000  # enough for a score that decides nothing
    format: ClassVar[int] = 1  # raise it when `load` can no longer read older generations
    live: ClassVar[frozenset[str]] = frozenset()  # settings that take effect without a build
    formerly: ClassVar[Mapping[str, Any]] = {}  # settings for generations that predate their keys
    extras: ClassVar[Mapping[str, Extra]] = {}  # by kind; they never expire, nor wait for a build
    writes: ClassVar[Sequence[Write]] = ()
    queries: ClassVar[Sequence[Query]] = ()
    exports: ClassVar[Mapping[str, Callable[[Any], bytes]]] = {}  # file name: model → content
    inferred: str | None = None

    def __init__(self, settings: S) -> None:
        self.settings = settings

    def using(self, settings: S, inferred: str | None) -> Self:
        """The same app under other settings."""
        other = type(self)(settings)
        other.inferred = inferred
        return other

    @abstractmethod
    def train(self, history: History) -> Trained:
        """In batch: build a generation. An error fails the build and is shown in `status`."""

    @abstractmethod
    def load(self, arrays: Arrays, clock: Clock) -> Model:
        """Open a generation's read-only arrays, and leave nothing for a query to compile."""

    def score(self, model: Any, test: pa.Table) -> Score | None:
        """In batch: judge a candidate, or return None if these rows cannot."""
        return None

    def evaluate(
        self, rows: pa.Table, plan: Plan, progress: Callable[[str, float], None]
    ) -> Report:
        """For `gemsbok evaluate`: train on the earlier rows, and replay the later ones."""
        raise NotImplementedError

    def check(self, rows: pa.Table) -> None:
        """Before rows are written: raise `BadRow` for the first that is unfit."""

    def urgent(self, rows: pa.Table) -> pa.Table:
        """Those rows of a backfill that may not wait for the next build."""
        return rows.slice(0, 0)

    def warm(self) -> None:
        """At start: compile whatever `load` will need."""

    def about(self) -> dict[str, Any]:
        """What it adds to the answer of `GET /model`."""
        return {}

    # The rest is how rows of its kind arrive. Each has a column `time`, null for the present.

    def fits(self, schema: pa.Schema) -> bool:
        """Whether stored rows with this schema are of its kind."""
        return bool(schema == arrow_schema(self.record))

    def takes(self, kind: str, schema: pa.Schema | None) -> bool:
        """Whether it has this kind of rows, and with this schema if one is given."""
        if kind in self.extras:
            return schema is None or bool(schema == self.extras[kind].schema)
        return kind == EVENTS and (schema is None or self.fits(schema))

    def from_upload(self, data: pa.Buffer) -> pa.Table:
        """Rows from an Arrow stream."""
        return tables.from_upload(data, arrow_schema(self.record))

    def from_records(self, records: Sequence[Mapping[str, Any]]) -> pa.Table:
        """A row for each Avro `record` on the input topic, or `BadRow`."""
        return pa.Table.from_pylist(list(records), arrow_schema(self.record))

    @abstractmethod
    def fields(self) -> Sequence[str] | None:
        """The keys that `from_objects` takes, or None while any will do."""

    @abstractmethod
    def from_objects(self, objects: Sequence[Mapping[str, Any]]) -> pa.Table:
        """A row for each JSON or Avro object on a foreign topic, or `BadRow`."""

    @abstractmethod
    def from_lines(self, lines: Sequence[str]) -> pa.Table:
        """A row for each line of text on a foreign topic, as Oryx writes them, or `BadRow`."""


def packed(value: Any) -> Array:
    """Anything that JSON can hold, as an array of a generation."""
    return np.frombuffer(orjson.dumps(value), np.uint8)


def unpacked(array: Array) -> Any:
    return orjson.loads(array.tobytes())
