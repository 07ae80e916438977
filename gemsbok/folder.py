"""The data folder's small files, through which commands find a deployment."""

import ipaddress
import os
import secrets
from pathlib import Path

DEFAULT_DIR = Path("gemsbok-data")
ADMIN_KEY = "admin.key"
URL = "url"
KAFKA = "kafka.servers"
CONFIG = "config.path"
CERTIFICATE = "served.crt"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def read(folder: Path, name: str) -> str | None:
    try:
        return (folder / name).read_text().strip() or None
    except OSError:
        return None


def secret(folder: Path, name: str) -> str:
    """The secret kept in `folder/name`, made on first use and readable by its owner alone."""
    path = folder / name
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = folder / f".{name}.{secrets.token_hex(4)}"
        draft.touch(mode=0o600)
        draft.write_text(secrets.token_urlsafe(32) + "\n")
        try:
            os.link(draft, path)  # unlike a rename, this lets the first of several starts win
        except FileExistsError:
            pass
        finally:
            draft.unlink()
    return path.read_text().strip()
