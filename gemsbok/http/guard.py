"""Who may call what: API keys, passwords, and the checks that keep web pages out."""

from functools import lru_cache
from hashlib import sha256
from urllib.parse import urlsplit

from starlette.types import Scope as Request

from gemsbok import folder
from gemsbok.errors import Refused
from gemsbok.http.passwords import Passwords
from gemsbok.settings import Key, Scope, Settings

_NO_KEY = "0" * 64


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._http = settings.http
        self._origins = {origin.rstrip("/").encode() for origin in settings.http.allowed_origins}
        admin = sha256(folder.secret(settings.dir, folder.ADMIN_KEY).encode()).hexdigest()
        self._keys = {key.sha256: key for key in settings.keys.values() if key.sha256}
        self._passwords = Passwords(settings.keys.values())
        self._keys[admin] = Key(sha256=admin, scopes=["admin"])
        # Settings refuse to listen beyond loopback without keys.
        open_scopes: list[Scope] = [] if settings.keys else ["query", "inspect", "write"]
        self._anonymous = Key(sha256=_NO_KEY, scopes=open_scopes)
        self._is_ours = lru_cache(256)(self._check_host)

    def identify(self, request: Request, headers: dict[bytes, bytes]) -> Key:
        """The caller's key, or the rights of a caller who has none."""
        host = headers.get(b"host", b"localhost")
        if not self._is_ours(host):
            raise Refused("this Host is not served; add it to http.allowed_hosts")
        foreign = False
        if (origin := headers.get(b"origin")) is not None:
            foreign = origin.partition(b"://")[2] != host
            if foreign and origin not in self._origins:
                raise Refused("pages from this Origin are refused; add it to http.allowed_origins")
        elif (
            headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
            and headers.get(b"sec-fetch-dest") != b"document"
        ):
            raise Refused("other sites' pages may not load this")
        if given := headers.get(b"authorization"):
            scheme, _, secret = given.partition(b" ")
            match scheme.lower():
                case b"bearer":
                    return self._keys.get(sha256(secret.strip()).hexdigest(), self._anonymous)
                case _ if foreign and self._passwords.users:
                    # A browser adds a password that it remembers to any page's requests.
                    raise Refused("a page from another Origin needs a key, not a password")
                case b"digest":
                    return self._passwords.digest(secret, request) or self._anonymous
                case b"basic":
                    return self._passwords.basic(secret) or self._anonymous
        return self._anonymous

    def challenges(self, request: Request) -> list[tuple[bytes, bytes]]:
        """The headers of a 401."""
        offers = *self._passwords.challenges(request), "Bearer"
        return [(b"www-authenticate", offer.encode()) for offer in offers]

    def _check_host(self, host: bytes) -> bool:
        try:
            name = urlsplit("//" + host.decode()).hostname or ""
        except ValueError:
            return False
        if folder.is_loopback(name) or name in map(str.lower, self._http.allowed_hosts):
            return True
        return not self._http.allowed_hosts and not folder.is_loopback(self._http.host)


def allows(key: Key, model: str | None) -> bool:
    return model is None or key.models is None or model in key.models


def require(key: Key, scope: Scope | None, model: str | None = None) -> None:
    """Refuse a key that lacks the scope or the model. With no scope named, any will do."""
    if not key.scopes or (scope and scope not in key.scopes and "admin" not in key.scopes):
        if key.sha256 == _NO_KEY:
            raise Refused(
                "this needs a valid key, as `Authorization: Bearer KEY`, or user and password; "
                f"commands read GEMSBOK_KEY, or {folder.ADMIN_KEY} in GEMSBOK_DIR",
                401,
            )
        raise Refused(f"this key lacks the {scope} scope")
    if not allows(key, model):
        raise Refused(f"this key is not for the model {model!r}")
