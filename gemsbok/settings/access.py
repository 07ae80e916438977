"""Where a deployment listens, and who may call it."""

from typing import Annotated, Literal

from pydantic import Field

from gemsbok.settings.base import Name, Section, matching

Scope = Literal["query", "inspect", "write", "jobs", "code", "admin"]
Digest = Annotated[str, matching("[0-9a-f]{64}", "give the 64 digits that sha256sum prints")]


class Http(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    max_body_mb: int = Field(default=256, ge=1, le=1024)


class Key(Section):
    sha256: Digest
    tenant: Name = "default"
    scopes: list[Scope] = ["query"]
    models: list[str] | None = None
