"""The typed form of each record. The `.avsc` file of the same name documents its fields."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class StoredFile:
    path: str
    size: int
    checksum: str


@dataclass(frozen=True)
class Request:
    rows: int
    key: int | None = None
    source: str | None = None
    start: int = 0
    rejected: int = 0


@dataclass(frozen=True)
class Events:
    requests: list[Request]
    rows: bytes | None = None
    file: StoredFile | None = None
    urgent: int = 0
    kind: str = "events"
    resets: int | None = None


@dataclass(frozen=True)
class Changes:
    tables: dict[str, bytes]


@dataclass(frozen=True)
class Activation:
    claim: str
    generation: int | None
    changes: StoredFile | None
    position: int
    deferred: int = 0


@dataclass(frozen=True)
class Update:
    claim: str
    start: int
    end: int
    sent: int
    part: int
    parts: int
    data: bytes


@dataclass(frozen=True)
class LogOpened:
    log: str
    previous: str | None
    rows: str
    time: int


@dataclass(frozen=True)
class ArchiveFile:
    file: StoredFile
    kind: str
    rows: int
    start: int
    end: int
    oldest: int
    newest: int


@dataclass(frozen=True)
class Archived:
    start: int
    end: int
    resets: int
    files: list[ArchiveFile]
    sources: dict[str, int]
    dead_letters: int
    time: int
    lost: int = 0


@dataclass(frozen=True)
class Compacted:
    removed: list[str]
    added: list[ArchiveFile]


@dataclass(frozen=True)
class Command:
    id: str
    action: str
    position: int
    time: int
    generation: int | None = None


@dataclass(frozen=True)
class Inferred:
    value: str
    resets: int


@dataclass(frozen=True)
class Started:
    sources: dict[str, int]


@dataclass(frozen=True)
class Trial:
    settings: str
    score: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Evaluation:
    train_rows: int
    test_rows: int
    trials: list[Trial]
    measure: str | None = None
    lower_is_better: bool = False
    score: float | None = None
    baseline: float | None = None
    predecessor: float | None = None
    others: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredArray:
    name: str
    dtype: str
    shape: list[int]
    file: StoredFile


@dataclass(frozen=True)
class Generation:
    number: int
    format: int
    settings: str
    position: int
    events: int
    time: int
    seconds: float
    arrays: list[StoredArray]
    asked: str | None = None
    start: int = 0
    oldest: int | None = None
    newest: int | None = None
    evaluation: Evaluation | None = None
    choices: str | None = None
    erased: int = 0


@dataclass(frozen=True)
class Built:
    generation: Generation | None
    failure: str | None
    position: int
    resets: int
    time: int
    held: str | None = None
    replaces: int | None = None


@dataclass(frozen=True)
class Erased:
    position: int


@dataclass(frozen=True)
class Hold:
    generation: int
    cause: str


@dataclass(frozen=True)
class Retired:
    generations: list[int]


@dataclass(frozen=True)
class Checkpoint:
    activation: Activation
    log: str
    offset: int


@dataclass(frozen=True)
class Notice:
    text: str
    time: int
    dead_letters: int = 0


@dataclass(frozen=True)
class Outcome:
    command: str
    generation: int | None = None
    failure: str | None = None


@dataclass(frozen=True)
class ControlState:
    control_log: str | None = None
    control_offset: int = 0
    events_log: str | None = None
    base: int = 0
    rows: str | None = None
    position: int = 0
    files: list[ArchiveFile] = field(default_factory=list)
    sources: dict[str, int] = field(default_factory=dict)
    dead_letters: int = 0
    resets: int = 0
    generations: list[Generation] = field(default_factory=list)
    last_number: int = 0
    failed: Built | None = None
    checkpoint: Checkpoint | None = None
    commands: list[Command] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    inferred: str | None = None
    pinned: int | None = None
    holds: list[Hold] = field(default_factory=list)
    erased: int = 0


@dataclass(frozen=True)
class DeadLetter:
    topic: str
    partition: int
    offset: int
    cause: str
    value: bytes
    time: int


@dataclass(frozen=True)
class Progress:
    generation: int | None = None
    position: int = 0
    lag: int = 0
    deferred: int = 0
    activity: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Heartbeat:
    service: str
    instance: str
    host: str
    pid: int
    time: int
    stopping: bool
    models: dict[str, Progress]


ControlRecord = (
    LogOpened
    | Archived
    | Compacted
    | Command
    | Built
    | Retired
    | Checkpoint
    | Notice
    | Inferred
    | Erased
    | Started
)
UpdatesRecord = Activation | Update
