import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gemsbok.errors import BadSettings, Damaged, Unavailable
from gemsbok.launch.jars import Jar, classpath, listed

BYTES = b"stands for a jar"
JAR = Jar("org.example", "thing", "1.0", hashlib.sha256(BYTES).hexdigest())


@pytest.fixture
def original(tmp_path):
    path = tmp_path / "maven/org/example/thing/1.0" / JAR.name
    path.parent.mkdir(parents=True)
    path.write_bytes(BYTES)
    return path


@pytest.fixture
def requests():
    return []


@pytest.fixture
def mirror(tmp_path, requests):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

    handler = partial(Handler, directory=tmp_path / "maven")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_every_listed_jar_has_a_checksum_and_a_name_of_its_own():
    jars = listed()
    assert "kafka_2.13" in {jar.artifact for jar in jars}
    assert len({jar.name for jar in jars}) == len(jars)
    assert all(len(bytes.fromhex(jar.sha256)) == 32 for jar in jars)


def test_starts_at_once_download_a_jar_once(tmp_path, original, mirror, requests):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: classpath(mirror, [JAR], tmp_path / "cache"), range(4)))
    assert [path.read_bytes() for [path] in found] == [BYTES] * 4
    assert sum(path.endswith(".jar") for path in requests) == 1


@pytest.mark.parametrize("by_url", [True, False])
def test_a_jar_with_another_checksum_is_refused_and_not_kept(tmp_path, original, mirror, by_url):
    original.write_bytes(b"something else")
    with pytest.raises(Damaged, match=r"thing-1\.0\.jar .* SHA-256"):
        classpath(mirror if by_url else str(original.parent), [JAR], tmp_path / "cache")
    assert not list((tmp_path / "cache").rglob("*.jar"))


def test_a_damaged_cache_and_an_interrupted_download_are_repaired(tmp_path, original, mirror):
    for place in ("cache", "cache/incoming/org/example/thing/1.0"):
        (tmp_path / place).mkdir(parents=True)
        (tmp_path / place / JAR.name).write_bytes(BYTES[:5])
    [path] = classpath(mirror, [JAR], tmp_path / "cache")
    assert path.read_bytes() == BYTES


def test_a_later_start_needs_no_source(tmp_path, original):
    first = classpath(str(original.parent), [JAR], tmp_path / "cache")
    original.unlink()
    assert classpath(str(original.parent), [JAR], tmp_path / "cache") == first


def test_a_missing_jar_names_the_setting(tmp_path, mirror):
    with pytest.raises(Unavailable, match=r"thing-1\.0\.jar.*kafka\.jars"):
        classpath(mirror, [JAR], tmp_path / "cache")
    with pytest.raises(BadSettings, match=r"kafka\.jars.*thing-1\.0\.jar"):
        classpath(str(tmp_path), [JAR], tmp_path / "cache")
