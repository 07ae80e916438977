"""Immutable, checksummed files: in a folder, or under `s3://` or `gs://`."""

import mmap
import os
import posixpath
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash
from pyarrow import fs

from gemsbok.errors import BadSettings, Damaged, Unavailable
from gemsbok.settings import Settings
from gemsbok_schemas.records import StoredFile

Bytes = Any  # anything with the buffer protocol
_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_CHUNK = 16 << 20


@cache
def _open(url: str) -> tuple[Any, str]:
    if "://" not in url:
        return fs.LocalFileSystem(), url
    try:
        system, root = fs.FileSystem.from_uri(url)
    except pa.ArrowInvalid as error:
        raise BadSettings("store: give a folder, or an s3:// or gs:// address") from error
    return system, root


@contextmanager
def _translated(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise Damaged(f"{path} is missing from the store") from error
    except OSError as error:
        raise Unavailable(f"the store failed on {path}: {error}") from error


@contextmanager
def _durably(path: Path) -> Iterator[Any]:
    """Write a local file that appears whole or not at all, and survives a power cut."""
    made = [folder for folder in path.parents[:4] if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with draft.open("wb") as out:
            yield out
            out.flush()
            os.fsync(out.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    for entry in (path, *made):
        folder = os.open(entry.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@dataclass(frozen=True)
class Store:
    """One model's part of the store. Small enough to hand to a Ray task."""

    url: str
    prefix: str
    cache: Path  # local copies of remote files, for memory-mapping

    @classmethod
    def of(cls, settings: Settings, model: str) -> "Store":
        url = settings.store or str(settings.dir / "store")
        url = url if "://" in url else str(Path(url).expanduser().absolute())
        return cls(url, f"{settings.deployment}/{model}", settings.dir.absolute() / "cache" / model)

    @property
    def _system(self) -> Any:
        return _open(self.url)[0]

    @property
    def _is_local(self) -> bool:
        return isinstance(self._system, fs.LocalFileSystem)

    @property
    def _root(self) -> str:
        return posixpath.join(_open(self.url)[1], self.prefix)

    def _full(self, path: str) -> str:
        if not _PATH.fullmatch(path):  # paths come from records
            raise Damaged(f"{path[:200]!r} is not a path inside the store")
        return f"{self._root}/{path}"

    def add(self, folder: str, suffix: str, pieces: Iterable[Bytes]) -> StoredFile:
        """Write a file under a name that no other attempt can have."""
        return self.put(f"{folder}/{secrets.token_hex(10)}{suffix}", pieces)

    def put(self, path: str, pieces: Iterable[Bytes]) -> StoredFile:
        full, digest, size = self._full(path), xxhash.xxh3_128(), 0
        with (
            _translated(path),
            _durably(Path(full))
            if self._is_local
            else self._system.open_output_stream(full, compression=None) as out,
        ):
            for piece in pieces:
                out.write(piece)
                digest.update(piece)
                size += memoryview(piece).nbytes
        return StoredFile(path, size, digest.hexdigest())

    def get(self, path: str) -> pa.Buffer:
        with _translated(path), self._system.open_input_file(self._full(path)) as source:
            return source.read_buffer()

    def exists(self, path: str) -> bool:
        with _translated(path):
            return bool(self._system.get_file_info(self._full(path)).is_file)

    def read(self, file: StoredFile) -> pa.Buffer:
        return _verified(file, self.get(file.path))

    def map(self, file: StoredFile) -> Bytes:
        """Map a file into memory, where every process on this machine shares one copy."""
        path = Path(self._full(file.path)) if self._is_local else self._copy(file)
        with _translated(file.path), path.open("rb") as source:
            empty = os.fstat(source.fileno()).st_size == 0
            data = b"" if empty else mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            return _verified(file, data)
        except Damaged:
            if not self._is_local:
                path.unlink(missing_ok=True)
            raise

    def _copy(self, file: StoredFile) -> Path:
        full, path = self._full(file.path), self.cache / posixpath.basename(file.path)
        if not path.exists():
            with (
                _translated(file.path),
                self._system.open_input_file(full) as source,
                _durably(path) as out,
            ):
                while piece := source.read(_CHUNK):
                    out.write(piece)
        return path

    def drop_copies(self, keep: Iterable[StoredFile]) -> None:
        """Remove the local copies of all other files. Whoever has one mapped keeps it."""
        names = tuple(posixpath.basename(file.path) for file in keep)
        for path in self.cache.glob("*"):
            if not path.name.startswith(names):
                path.unlink(missing_ok=True)

    def paths(self, folder: str) -> list[str]:
        """For the sweeper alone: readers follow records and never list."""
        selector = fs.FileSelector(self._full(folder), allow_not_found=True)
        with _translated(folder):
            found = self._system.get_file_info(selector)
        paths = (f"{folder}/{entry.base_name}" for entry in found if entry.is_file)
        return [path for path in paths if _PATH.fullmatch(path)]

    def delete(self, path: str) -> None:
        with _translated(path), suppress(FileNotFoundError):
            self._system.delete_file(self._full(path))


def _verified(file: StoredFile, data: Bytes) -> Bytes:
    if xxhash.xxh3_128_hexdigest(data) != file.checksum:
        raise Damaged(f"{file.path} in the store does not match its checksum")
    return data
