"""Where a deployment listens, and who may call it."""

from hashlib import md5
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gemsbok.settings.base import Name, Section, matching

REALM = "Oryx"  # part of each password's hash, and of what Oryx's clients expect

Scope = Literal["query", "inspect", "write", "jobs", "code", "admin"]
Digest = Annotated[str, matching("[0-9a-f]{64}", "give the 64 digits that sha256sum prints")]
User = Annotated[str, matching(r"[^:\x00-\x1f]+", "a user's name has no colon or line break")]
PasswordHash = Annotated[
    str,
    matching("[0-9a-f]{32}", f"give the 32 digits that md5sum prints for USER:{REALM}:PASSWORD"),
]
Prefix = Annotated[
    str,
    matching(r"/?((?!\.\.?(/|$))[A-Za-z0-9._~-]+(/|$))*", 'write a plain path such as "/oryx"'),
    AfterValidator(lambda path: f"/{path.strip('/')}".rstrip("/")),
]


def password_hash(user: str, password: str) -> str:
    """The value of `password_hash`. Digest authentication fixes the formula (RFC 7616, A1)."""
    return md5(f"{user}:{REALM}:{password}".encode()).hexdigest()


class Http(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    max_body_mb: int = Field(default=256, ge=1, le=1024)
    read_only: bool = False
    prefix: Prefix = ""
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        return self


class Key(Section):
    """An API key, or a user with a password."""

    sha256: Digest | None = None
    user: User | None = None
    password_hash: PasswordHash | None = None
    tenant: Name = "default"
    scopes: list[Scope] = ["query"]
    models: list[str] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not bool(self.user) == bool(self.password_hash) != bool(self.sha256):
            raise ValueError("give either sha256, or user and password_hash")
        return self
