"""Users with passwords: Digest authentication as Oryx has it (RFC 7616, with MD5), and Basic.

A nonce is the time and some random digits, so any copy can check one that another gave out. It is
not signed: a forged one is of no use without the password, and the only secret that copies share is
the passwords' hashes, so a signature would let any caller test guesses offline.
"""

import re
import secrets
import time
from base64 import b64decode
from collections import OrderedDict
from collections.abc import Iterable
from hashlib import md5
from hmac import compare_digest

from starlette.types import Scope

from gemsbok.settings.access import REALM, Key, password_hash

NONCE_SECONDS = 300  # either way, since copies' clocks differ

_FIELD = re.compile(rb'(?:^|,)\s*+(\w++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,"]*+))')
_ESCAPE = re.compile(rb"\\(.)")
_NONCE = re.compile(rb"([0-9]{1,12})-[0-9a-f]{24}")
_SITE = re.compile(rb"^https?://[^/]*")
_REMEMBERED = 200_000
_NOBODY = [("", None)]  # an unknown user takes as long to refuse as a wrong password


class Passwords:
    def __init__(self, keys: Iterable[Key]) -> None:
        self.users: dict[bytes, list[tuple[str, Key]]] = {}
        for key in keys:
            if key.user and key.password_hash:
                self.users.setdefault(key.user.encode(), []).append((key.password_hash, key))
        self._spent: OrderedDict[bytes, None] = OrderedDict()

    def challenges(self, request: Scope) -> list[str]:
        """Digest comes first, as some clients read no further."""
        if not self.users:
            return []
        nonce = f"{int(time.time())}-{secrets.token_hex(12)}"
        stale = ", stale=true" * request.get("stale", False)
        return [
            f'Digest realm="{REALM}", qop="auth", nonce="{nonce}", charset=UTF-8{stale}',
            f'Basic realm="{REALM}", charset=UTF-8',
        ]

    def basic(self, credentials: bytes) -> Key | None:
        try:
            user, _, password = b64decode(credentials).decode().partition(":")
        except ValueError:
            return None
        given, known = password_hash(user, password), self.users.get(user.encode(), _NOBODY)
        return next((key for secret, key in known if compare_digest(secret, given)), None)

    def digest(self, credentials: bytes, request: Scope) -> Key | None:
        """A right password with a nonce that is old or spent marks the request `stale`."""
        fields = {
            name.lower(): _ESCAPE.sub(rb"\1", quoted) or bare
            for name, quoted, bare in _FIELD.findall(credentials)
        }
        names = b"username", b"uri", b"response", b"nonce", b"nc", b"cnonce"
        user, uri, response, nonce, count, own = (fields.get(name, b"") for name in names)
        path, _, query = _SITE.sub(b"", uri).partition(b"?")
        whole_path = request.get("prefix", b"") + request["raw_path"]
        if (path, query) != (whole_path, request["query_string"]):
            return None
        signed = nonce, count, own, b"auth", _hash(request["method"].encode(), uri)
        for secret, key in self.users.get(user, _NOBODY):
            if compare_digest(_hash(secret.encode(), *signed), response) and key:
                reads = request["method"] in ("GET", "HEAD")
                if _is_fresh(nonce) and (reads or self._spend(response)):
                    return key
                request["stale"] = True
        return None

    def _spend(self, response: bytes) -> bool:
        """Digest does not sign the body, so a write's header must not serve for a second one."""
        if response in self._spent:
            return False
        self._spent[response] = None
        if len(self._spent) > _REMEMBERED:
            self._spent.popitem(last=False)
        return True


def _hash(*parts: bytes) -> bytes:
    return md5(b":".join(parts)).hexdigest().encode()


def _is_fresh(nonce: bytes) -> bool:
    found = _NONCE.fullmatch(nonce)
    return found is not None and abs(time.time() - int(found[1])) <= NONCE_SECONDS
