"""Where a deployment is, and how a client and it come to trust each other."""

import os
import ssl
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import httpx

from gemsbok import folder
from gemsbok.errors import BadSettings

DEFAULT_URL = "http://127.0.0.1:8080"

File = str | PathLike[str]


@dataclass(frozen=True)
class Address:
    url: str
    local: bool
    verify: ssl.SSLContext | bool
    auth: httpx.Auth | None
    headers: dict[str, str] = field(repr=False)


def locate(
    url: str | None,
    key: str | None,
    directory: File | None,
    user: str | None,
    password: str | None,
    ca: File | None,
) -> Address:
    """What is not given comes from the variables, and then from the data folder."""
    variable = os.environ.get
    data = Path(directory or variable("GEMSBOK_DIR") or folder.DEFAULT_DIR)
    published = folder.read(data, folder.URL)
    url = (url or variable("GEMSBOK_URL") or published or DEFAULT_URL).rstrip("/")
    parts = _parsed(url)
    local, secure = folder.is_loopback(parts.host), parts.scheme == "https"
    headers = {"Accept": "application/json"} | ({} if local else {"Accept-Encoding": "gzip"})

    auth: httpx.Auth | None = None
    if key and user:
        raise BadSettings("give a key, or a user and a password, but not both")
    key = key or (None if user else variable("GEMSBOK_KEY"))
    if not key and (user := user or variable("GEMSBOK_USER")):
        if (password := variable("GEMSBOK_PASSWORD") if password is None else password) is None:
            raise BadSettings(f"the user {user!r} needs a password, or GEMSBOK_PASSWORD")
        # Basic saves a round trip, but shows the password to whoever can read the connection.
        auth = (httpx.BasicAuth if secure else httpx.DigestAuth)(user, password)
    elif key := key or (folder.read(data, folder.ADMIN_KEY) if local else None):
        # The folder's key never leaves this machine.
        if not (key.isascii() and key.strip().isprintable()):
            raise BadSettings("a key is one line of ASCII text")
        headers["Authorization"] = f"Bearer {key.strip()}"

    own = folder.read(data, folder.CERTIFICATE) if local or url == published else None
    # Without TLS there is nothing to verify, and loading authorities costs more than most commands.
    verify = secure and _trust(ca or variable("GEMSBOK_CA"), own)
    return Address(url, local, verify, auth, headers)


def _parsed(url: str) -> httpx.URL:
    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL:
        parts = httpx.URL()
    if parts.userinfo:
        raise BadSettings("the address holds a password; use GEMSBOK_USER and GEMSBOK_PASSWORD")
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.fragment:
        raise BadSettings(f"{url!r} is no address; write it like {DEFAULT_URL}")
    return parts


def _trust(ca: File | None, own: str | None) -> ssl.SSLContext | bool:
    if not ca and not own:
        return True
    try:
        context = ssl.create_default_context(cafile=ca, cadata=None if ca else own)
    except OSError as error:
        source = ca or folder.CERTIFICATE
        raise BadSettings(f"cannot read certificates from {source}: {error}") from error
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the server's own certificate will do
    # The folder's is the very certificate that is served, and it seldom names a loopback address.
    context.check_hostname = bool(ca)
    return context
