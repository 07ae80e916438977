"""A model's columns: what was inferred from its first rows, as its settings correct it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import pyarrow as pa
from pydantic import BaseModel, Field

from gemsbok.errors import BadInput, unknown
from gemsbok.reading.rules import shown
from gemsbok.table.settings import MOST_COLUMNS, TableSettings, Task, Type
from gemsbok.table.values import MARKS, Marks, normal

TIME = pa.field("time", pa.timestamp("ms", "UTC"))
LONGEST_NAME = 200
COMMAS = (
    "a request's fields are separated by commas, unless a header names the model's columns; "
    "`gemsbok ingest` reads other files"
)


class Found(BaseModel, frozen=True):
    """What the first rows showed of a column."""

    name: str = Field(min_length=1, max_length=LONGEST_NAME)
    type: Type | Literal["undecided"]  # it was empty, so each build looks at it anew
    why: str | None = Field(default=None, max_length=100)  # it is left out
    task: Task | None = None  # if it were the target; None if only the user can tell
    classes: list[str] | None = Field(default=None, max_length=100)  # of a target, if they are few


class Inferred(BaseModel, frozen=True):
    """`App.inferred`, as JSON."""

    version: Literal[1] = 1
    columns: list[Found] = Field(min_length=1, max_length=MOST_COLUMNS)

    def text(self) -> str:
        return self.model_dump_json(exclude_none=True)


class Declared(TableSettings):
    """Those of an app's settings that bear on its columns."""

    target: str | None = None
    task: Task | None = None

    @classmethod
    def of(cls, settings: TableSettings) -> Self:
        return cls(**settings.model_dump(include=set(cls.model_fields)))


@dataclass(frozen=True)
class Column:
    name: str
    position: int
    type: str
    role: Literal["input", "target", "left out"]
    why: str | None
    marks: Marks
    numeric: bool  # whether it is stored as numbers, as classes may be too

    @property
    def stored(self) -> str:
        """By position, so that neither a new name nor one such as `time` disturbs the archive."""
        return f"c{self.position}"

    def fault(self, cause: object) -> str:
        return f"column {self.name!r}: {cause}"


class Names:
    """Finds a column by its name, or else in any letter case, or else by a former name."""

    def __init__(self, names: Sequence[str], former: Sequence[str] = ()) -> None:
        self.names = list(names)
        self._places: dict[str, int] = {}
        for each in (former, names):
            self._places |= {normal(name).casefold(): at for at, name in enumerate(each)}
            self._places |= {name: at for at, name in enumerate(each)}

    def get(self, name: str) -> int | None:
        at = self._places.get(name := name.strip())
        return self._places.get(normal(name).casefold()) if at is None else at

    def places(self, names: Iterable[str]) -> list[int]:
        """Raises `ValueError` unless each is the name of a column of its own."""
        names = list(names)
        places = [at for at in map(self._places.get, names) if at is not None]
        if len(places) < len(names):
            places = [at for at in map(self.get, names) if at is not None]
        if len(places) < len(names):
            if names == numbered(len(self.names)):  # a DataFrame from a file without a header
                return list(range(len(names)))
            stranger = next(name for name in names if self.get(name) is None)
            if self.names == numbered(len(self.names)):
                span = f'"0" to "{len(self.names) - 1}"'
                raise ValueError(
                    f"unknown column {shown(stranger)}; the first rows had no header, so the "
                    f"columns are {span} until a generation is built with the setting `columns`"
                )
            raise ValueError(unknown("column", stranger, self.names))
        if len(set(places)) < len(places):
            twice = Counter(places).most_common(1)[0][0]
            raise ValueError(f"the column {self.names[twice]!r} is given twice")
        return places


def numbered(count: int) -> list[str]:
    """Oryx's names for columns that have none."""
    return list(map(str, range(count)))


class Layout:
    """Raises `BadInput` if the settings do not suit the columns."""

    def __init__(self, inferred: Inferred, declared: Declared) -> None:
        self.inferred, self.declared = inferred, declared
        self.index = _names([found.name for found in inferred.columns], declared.columns)
        self.names = self.index.names
        types = {self._find(name, "types"): kind for name, kind in declared.types.items()}
        target = None if declared.target is None else self._find(declared.target, "target")
        marks = MARKS if declared.missing is None else frozenset(declared.missing)
        self.columns: list[Column] = []
        self.target: Column | None = None
        self.task: Task | None = None
        for at, (name, found) in enumerate(zip(self.names, inferred.columns, strict=True)):
            kind = types.get(at, found.type)
            if at == target:
                self.task = declared.task or _task(name, found, types.get(at))
                kind = "number" if self.task == "regression" else "category"
                # "None" is a common class, and a row without a target would be refused anyway.
                own = marks - {"None"} if declared.missing is None else marks
                numeric = "number" in (kind, types.get(at, found.type))
                self.target = column = Column(name, at, kind, "target", None, own, numeric)
            elif kind == "ignore":
                why = "the settings say so" if at in types else found.why
                column = Column(name, at, kind, "left out", why, marks, False)
            else:
                column = Column(name, at, kind, "input", None, marks, kind == "number")
            self.columns.append(column)
        fields = [
            (column.stored, pa.float64() if column.numeric else pa.string())
            for column in self.columns
        ]
        self.schema = pa.schema([*fields, TIME])

    def _find(self, name: str, setting: str) -> int:
        if (at := self.index.get(name)) is not None:
            return at
        if self.names == numbered(count := len(self.names)):
            raise BadInput(
                f'{setting}: no column is called {name!r}. Without a header they are "0" to '
                f'"{count - 1}": write one of these, or name all {count} with columns = ["…", …]'
            )
        raise BadInput(f"{setting}: {unknown('column', name, self.names)}")

    def arrange(self, record: Any) -> Sequence[Any]:
        """A value for each column, from a list of them all or from an object. Or `ValueError`."""
        width = len(self.names)
        if isinstance(record, list):
            if len(record) != width:
                other = record and any(mark in str(record[0]) for mark in ";\t")
                raise ValueError(self.misfit(len(record)) + (f"; {COMMAS}" if other else ""))
            return record
        if not isinstance(record, Mapping):
            raise ValueError("a row in JSON is an object by column name, or an array")
        row = [None] * width
        for at, value in zip(self.index.places(record), record.values(), strict=True):
            row[at] = value
        return row

    def misfit(self, count: int) -> str:
        width = len(self.names)
        cause = f"{count} field{'s' * (count != 1)}, where the model has {width} columns"
        if count > width:
            return f"{cause}, of which {self.names[-1]!r} is the last"
        cause += f": it ends before {self.names[count]!r}"
        if self.target and count == width - 1:
            cause += f". The target {self.target.name!r} keeps its field even when that is empty"
        return cause

    def under(self, header: Sequence[str]) -> list[int]:
        """The place of each name of a header, which must have every input. Or `ValueError`."""
        places = self.index.places(header)
        for at in sorted(set(range(len(self.names))).difference(places)):
            if self.columns[at].role == "input":
                raise ValueError(f"the column {self.names[at]!r} is absent")
        return places

    def about(self) -> dict[str, Any]:
        columns = [
            {"name": each.name, "type": each.type, "role": each.role}
            | ({"why": each.why} if each.why else {})
            for each in self.columns
        ]
        return {"columns": columns, "target": self.target and self.target.name, "task": self.task}


def _names(found: list[str], declared: list[str] | None) -> Names:
    if len(set(found)) < len(found):
        raise BadInput(f"several columns are called {Counter(found).most_common(1)[0][0]!r}")
    if declared is None:
        return Names(found)
    if len(declared) != len(found):
        raise BadInput(
            f"columns: the settings name {len(declared)} columns, but the rows have {len(found)}; "
            'name each of them, in order, and leave any out with types = { NAME = "ignore" }'
        )
    for at, name in enumerate(declared):
        if name != found[at] and name in found and not name.isdecimal():
            raise BadInput(
                f"columns: {name!r} is number {found.index(name) + 1} in the rows, but number "
                f"{at + 1} in the settings, which rename columns and cannot move them"
            )
    return Names(declared, found)


def _task(name: str, found: Found, declared: Type | None) -> Task:
    if declared in ("ignore", "text"):
        raise BadInput(f'types: the target {name!r} must be a "number" or a "category"')
    if declared:
        return "regression" if declared == "number" else "classification"
    if found.task is None:
        raise BadInput(
            f"the target {name!r} has only a few whole values, which may be classes or amounts; "
            'add task = "classification" or task = "regression" to the model\'s settings'
        )
    return found.task
