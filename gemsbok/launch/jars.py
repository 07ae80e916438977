"""Kafka's jars: fetched once into the user's cache, and verified at every start."""

import hashlib
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from gemsbok.errors import BadSettings, Damaged, Unavailable

_FIX = "set kafka.jars to a Maven mirror's URL or to a folder of the jars"


class Jar(NamedTuple):
    group: str
    artifact: str
    version: str
    sha256: str

    @property
    def name(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    def matches(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def listed() -> list[Jar]:
    lines = files("gemsbok.launch").joinpath("jars.txt").read_text().splitlines()
    return [Jar(*line.replace(":", " ").split()) for line in lines if not line.startswith("#")]


def classpath(
    source: str | None = None, jars: Sequence[Jar] | None = None, cache: Path | None = None
) -> list[Path]:
    """Every jar's path in the cache. What is missing or damaged comes from `source` first."""
    jars = listed() if jars is None else jars
    cache = (cache or user_cache_path("gemsbok") / "jars").absolute()
    if _missing(jars, cache):
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(cache / "lock"):  # another start may be fetching them right now
                if missing := _missing(jars, cache):
                    _fetch(missing, source, cache)
        except OSError as error:
            raise BadSettings(
                f"cannot keep Kafka's jars in {cache} ({error}); set XDG_CACHE_HOME"
            ) from error
    return [cache / jar.name for jar in jars]


def _missing(jars: Sequence[Jar], cache: Path) -> list[Jar]:
    return [jar for jar in jars if not jar.matches(cache / jar.name)]


def _fetch(jars: Sequence[Jar], source: str | None, cache: Path) -> None:
    """A jar enters the cache by a rename, once verified, so an interruption leaves no half."""
    from rich.console import Console
    from rich.progress import track

    scratch = cache / "incoming"

    def fetch(jar: Jar) -> None:
        if source is None or source.startswith(("http://", "https://")):
            draft = _download(jar, source, scratch)
        else:
            draft = _copy(jar, Path(source).expanduser(), scratch)
        if not jar.matches(draft):
            raise Damaged(
                f"{jar.name} from {source or 'Maven Central'} does not have the expected "
                f"SHA-256 ({jar.sha256}), so it was not used; try again, or {_FIX}"
            )
        draft.replace(cache / jar.name)

    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    console = Console(stderr=True)
    console.print(f"Fetching Kafka's jars into {cache}", markup=False, soft_wrap=True)
    pool = ThreadPoolExecutor(6)
    try:
        for _ in track(pool.map(fetch, jars), "Kafka", len(jars), console=console, transient=True):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(scratch, ignore_errors=True)


def _download(jar: Jar, mirror: str | None, scratch: Path) -> Path:
    from jgo.maven import MavenContext

    maven = MavenContext(
        repo_cache=scratch,
        local_repos=[],
        remote_repos={"mirror": mirror.rstrip("/")} if mirror else None,
        timeout=30,
    )
    artifact = maven.project(jar.group, jar.artifact).at_version(jar.version).artifact()
    try:
        return Path(artifact.resolve())
    except (OSError, RuntimeError) as error:
        raise Unavailable(f"cannot fetch {jar.name} ({error}); try again, or {_FIX}") from error


def _copy(jar: Jar, folder: Path, scratch: Path) -> Path:
    if not (folder / jar.name).is_file():
        raise BadSettings(f"kafka.jars: there is no {jar.name} in {folder}")
    return shutil.copyfile(folder / jar.name, scratch / jar.name)
