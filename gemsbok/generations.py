"""Generations and live changes in the store."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from gemsbok import tables
from gemsbok.app import App, Array, Arrays, Model, Tables, Trained
from gemsbok.clock import now
from gemsbok.control import lineup
from gemsbok.errors import BadSettings, Damaged
from gemsbok.settings import validated
from gemsbok.settings.selection import Selection
from gemsbok.store import Store
from gemsbok_schemas import codec
from gemsbok_schemas.records import Changes, ControlState, Generation, StoredArray, StoredFile

FOLDER = "generations"
CHECKPOINTS = "checkpoints"


def save(store: Store, trained: Trained) -> list[StoredArray]:
    pieces = ([value] if isinstance(value, np.ndarray) else value for value in trained.values())
    with ThreadPoolExecutor(4) as writers:  # each spends much of its time waiting for the store
        return list(writers.map(partial(_save, store), trained, pieces))


def _save(store: Store, name: str, pieces: Iterable[Array]) -> StoredArray:
    shapes, kinds = [], set()

    def contents() -> Iterator[Array]:
        for piece in map(np.ascontiguousarray, pieces):
            shapes.append(piece.shape)
            kinds.add(piece.dtype)
            if piece.dtype.kind not in "biuf" or len(kinds) > 1:
                raise TypeError(f"the array {name!r} must hold numbers of one type")
            yield piece.reshape(-1).view(np.uint8)

    file = store.add(FOLDER, ".bin", contents())
    shape = [sum(shape[0] for shape in shapes), *shapes[0][1:]]
    return StoredArray(name, kinds.pop().str, shape, file)


def find(state: ControlState, number: int) -> Generation:
    for generation in state.generations:
        if generation.number == number:
            return generation
    raise Damaged(f"generation {number} is no longer kept")


def map_arrays(store: Store, generation: Generation) -> Arrays:
    """Memory-mapped, read-only and verified."""
    return {
        array.name: np.frombuffer(store.map(array.file), array.dtype).reshape(array.shape)
        for array in generation.arrays
    }


def asked(app: App[Any], selection: Selection) -> str:
    """All that a build depends on, besides its rows."""
    return json.dumps(
        {
            "app": type(app).__qualname__,
            "settings": app.settings.model_dump(mode="json", exclude=set(app.live)),
            "selection": selection.model_dump(mode="json", exclude={"parallelism"}),
        }
    )


def is_as_asked(app: App[Any], selection: Selection, generation: Generation) -> bool:
    """Whether a build would now be made as this one was. A key that is new has its default."""
    then = json.loads(generation.asked or "{}")
    try:
        trained_as(app, generation)
        old = _under(app, then.get("settings") or json.loads(generation.settings))
        search = validated(
            Selection, then.get("selection", {}) | {"parallelism": selection.parallelism}
        )
        return _alike(old, app) and search.model_dump() == selection.model_dump()
    except (Damaged, BadSettings):
        return False


def survive_storing(app: App[Any]) -> bool:
    """Whether its settings are the same once a generation has held them."""
    try:
        return _alike(app, _under(app, app.settings.model_dump(mode="json")))
    except (BadSettings, ValueError):
        return False


def _alike(app: App[Any], other: App[Any]) -> bool:
    return bool(app.settings.model_dump() == other.settings.model_dump())


def _under(app: App[Any], settings: dict[str, Any]) -> App[Any]:
    live = app.settings.model_dump(include=set(app.live))
    return app.using(validated(app.Settings, {**app.formerly, **settings, **live}), app.inferred)


def trained_as(app: App[Any], generation: Generation) -> App[Any]:
    """The app under the settings that a generation was trained with, whatever they are now."""
    ours, name = type(app).__qualname__, f"generation {generation.number}"
    if (builder := json.loads(generation.asked or "{}").get("app", ours)) != ours:
        raise Damaged(f"{name} was built by the app {builder}, and the model's is now {ours}")
    if generation.format != app.format:
        raise Damaged(f"{name} has format {generation.format}, and this release reads {app.format}")
    try:
        return _under(app, json.loads(generation.settings))
    except BadSettings as error:
        raise Damaged(f"{name} has settings that its app no longer takes: {error}") from error


def open_model(app: App[Any], generation: Generation, arrays: Arrays) -> Model:
    return trained_as(app, generation).load(arrays, now)


def drop_old_copies(store: Store, state: ControlState) -> None:
    needed = [g for g in state.generations if g.number in lineup.in_use(state)]
    store.drop_copies(array.file for g in needed + state.generations[-2:] for array in g.arrays)


def encode_changes(changes: Tables) -> bytes:
    return codec.encode(Changes({name: tables.to_bytes(rows) for name, rows in changes.items()}))


def decode_changes(data: bytes) -> Tables:
    try:
        changes = codec.decode(data, Changes)
    except codec.BadRecord as error:
        raise Damaged(f"live changes cannot be read: {error}") from error
    return {name: tables.from_bytes(rows) for name, rows in changes.tables.items()}


def restore(store: Store, model: Model, checkpoint: StoredFile | None) -> Model:
    if checkpoint:
        model.apply(decode_changes(store.read(checkpoint).to_pybytes()))
    return model
