"""Passwords, prefixes and certificates, as far as they need no deployment."""

import subprocess
import time
from base64 import b64encode

import httpx
import pytest

from gemsbok.errors import BadSettings
from gemsbok.http.passwords import NONCE_SECONDS, Passwords
from gemsbok.launch.tls import load_certificate
from gemsbok.settings import Http, Key, Settings, validated
from gemsbok.settings.access import password_hash

PASSWORD = "pä:ss"
KEY = Key(user="zoe", password_hash=password_hash("zoe", PASSWORD))


def signed(method="GET", url="/a%2Fb?c=1,2", user="zoe", password=PASSWORD):
    """What httpx answers to the challenge of another copy."""
    request = httpx.Request(method, f"http://localhost{url}")
    flow = httpx.DigestAuth(user, password).auth_flow(request)
    next(flow)
    challenge = {"www-authenticate": Passwords([KEY]).challenges({})[0]}
    header = flow.send(httpx.Response(401, headers=challenge, request=request)).headers
    return header["authorization"].encode().partition(b" ")[2]


def asking(method="GET", path=b"/a%2Fb", query=b"c=1,2"):
    return {"method": method, "raw_path": path, "query_string": query}


def test_a_digest_holds_for_its_own_method_and_address_only():
    passwords, header = Passwords([KEY]), signed()
    assert passwords.digest(header, asking()) is KEY
    others = [asking("DELETE"), asking(path=b"/a/b"), asking(query=b"c=2")]
    assert [passwords.digest(header, request) for request in others] == [None] * 3


@pytest.mark.parametrize("wrong", [{"password": "other"}, {"user": "ann"}])
def test_wrong_credentials_are_refused_and_not_called_stale(wrong):
    passwords, request = Passwords([KEY]), asking()
    assert passwords.digest(signed(**wrong), request) is None
    assert "stale" not in passwords.challenges(request)[0]


@pytest.mark.parametrize("skew", [NONCE_SECONDS + 5, -NONCE_SECONDS - 5])
def test_a_nonce_expires_and_the_client_is_told_to_take_another(monkeypatch, skew):
    passwords, header, request, later = Passwords([KEY]), signed(), asking(), time.time() + skew
    monkeypatch.setattr(time, "time", lambda: later)
    assert passwords.digest(header, request) is None
    assert "stale=true" in passwords.challenges(request)[0]


def test_the_header_of_a_write_serves_once():
    passwords, header = Passwords([KEY]), signed("POST")
    assert [passwords.digest(header, asking("POST")) for _ in range(2)] == [KEY, None]


def test_a_user_may_have_two_passwords_while_one_is_replaced():
    new = Key(user="zoe", password_hash=password_hash("zoe", "new"))
    given = [b64encode(f"zoe:{password}".encode()) for password in (PASSWORD, "new", "")]
    assert list(map(Passwords([KEY, new]).basic, given)) == [KEY, new, None]


@pytest.mark.parametrize("junk", [b"", b"=", b'a="', b"\xff=\xff", b"/w==", b'uri="/a",' * 9999])
def test_junk_is_no_user(junk):
    passwords = Passwords([KEY])
    assert (passwords.basic(junk), passwords.digest(junk, asking())) == (None, None)


def test_a_prefix_has_one_spelling():
    assert [Http(prefix=p).prefix for p in ("/", "a", "/a/b/")] == ["", "/a", "/a/b"]


@pytest.mark.parametrize(
    ("section", "given", "says"),
    [
        (Key, {}, "either sha256, or user and password_hash"),
        (Key, {"user": "a"}, "either sha256, or user and password_hash"),
        (Key, {"user": "a", "password_hash": "0" * 32, "sha256": "0" * 64}, "either sha256"),
        (Key, {"user": "a", "password_hash": "secret"}, "USER:Oryx:PASSWORD"),
        (Key, {"user": "a", "password": "secret"}, "the nearest is 'password_hash'"),
        (Http, {"prefix": "/a/../b"}, "a plain path"),
        (Http, {"tls_key": "key.pem"}, "needs tls_cert"),
    ],
)
def test_a_mistake_names_its_fix(section, given, says):
    with pytest.raises(BadSettings, match=says):
        validated(section, given)


def openssl(folder, command):
    subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)


def certify(folder, name, more=""):
    kind = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(folder, f"req -x509 {kind} -subj /CN={name} -keyout {name}.key -out {name}.crt {more}")


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    certify(folder, "a")
    certify(folder, "b")
    openssl(folder, "pkey -in a.key -aes128 -passout pass:secret -out locked.key")
    (folder / "both").write_text((folder / "a.key").read_text() + (folder / "a.crt").read_text())
    return folder


@pytest.mark.parametrize(
    ("cert", "key", "says"),
    [
        ("absent", "a.key", "tls_cert: cannot read"),
        ("a.crt", "absent", "tls_key: cannot read"),
        ("a.key", "a.crt", "holds no PEM certificate"),
        ("a.crt", "a.crt", "holds no PEM private key"),
        ("a.crt", "b.key", "is not the key of"),
        ("a.crt", "locked.key", "is encrypted"),
    ],
)
def test_a_bad_certificate_or_key_is_named(pems, tmp_path, cert, key, says):
    with pytest.raises(BadSettings, match=says):
        load_certificate(
            Settings(dir=tmp_path, http={"tls_cert": pems / cert, "tls_key": pems / key})
        )


def test_the_folder_has_the_certificate_while_it_is_served_and_never_the_key(pems, tmp_path):
    assert load_certificate(Settings(dir=tmp_path, http={"tls_cert": pems / "both"}))
    assert [file.read_text() for file in tmp_path.iterdir()] == [(pems / "a.crt").read_text()]
    assert load_certificate(Settings(dir=tmp_path)) is None
    assert not list(tmp_path.iterdir())
