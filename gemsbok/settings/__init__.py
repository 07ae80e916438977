"""A deployment's settings: `gemsbok.toml`, overridden by `GEMSBOK_…` variables."""

import os
import re
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from gemsbok import plugins
from gemsbok.errors import BadSettings, unknown
from gemsbok.folder import DEFAULT_DIR, is_loopback
from gemsbok.settings.access import Http as Http
from gemsbok.settings.access import Key as Key
from gemsbok.settings.access import Scope as Scope
from gemsbok.settings.base import Duration as Duration
from gemsbok.settings.base import Name
from gemsbok.settings.base import Section as Section
from gemsbok.settings.base import validated as validated
from gemsbok.settings.follow import Follow
from gemsbok.settings.selection import Selection

_CLIENT_VARIABLES = ("URL", "KEY", "USER", "PASSWORD", "CA", "CONFIG")


class Kafka(Section):
    servers: str | None = None
    names: str = "{deployment}.{model}.{name}"
    replication: int | None = Field(default=None, ge=1)
    input_partitions: int = Field(default=8, ge=1)
    retention: Duration = timedelta(days=7)
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    jars: str | None = None

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        rest = re.sub(r"\{(deployment|model|name)\}", "", self.names)
        if "{model}" not in self.names or "{name}" not in self.names:
            raise ValueError("names must contain {model} and {name}")
        if not re.fullmatch(r"[A-Za-z0-9._-]*", rest):
            raise ValueError("names takes {deployment}, {model}, {name}, letters, digits and ._-")
        return self


class Ray(Section):
    address: str | None = None
    cpus: int | None = Field(default=None, ge=1)
    object_store_mb: int | None = Field(default=None, ge=100)


class Telemetry(Section):
    otlp_endpoint: str | None = None
    sample: float = Field(default=1.0, ge=0, le=1)


class ModelSettings(Section):
    """What every model has. The other keys of its table belong to its app."""

    model_config = ConfigDict(extra="allow")

    app: str = "als"
    speed: bool = True
    auto_train: bool = True
    train_interval: Duration = timedelta(hours=1)
    max_data_age: Duration | None = None
    max_model_age: Duration = timedelta(days=7)
    max_generations: int = Field(default=5, ge=1)
    erasure_delay: Duration = timedelta(minutes=30)
    file_grace: Duration = timedelta(minutes=10)  # for readers, and for writers yet to commit
    selection: Selection = Selection()
    follow: list[Follow] = []


class Settings(Section, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GEMSBOK_", env_nested_delimiter="__")

    deployment: Name = "gemsbok"
    dir: Path = DEFAULT_DIR
    store: str | None = None
    http: Http = Http()
    kafka: Kafka = Kafka()
    ray: Ray = Ray()
    telemetry: Telemetry = Telemetry()
    keys: dict[Name, Key] = {}
    models: dict[Name, ModelSettings] = Field(default={"default": ModelSettings()}, min_length=1)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="after")
    def _closed_by_default(self) -> Self:
        if not is_loopback(self.http.host) and not self.keys:
            raise ValueError(
                f"listening on {self.http.host} needs API keys: add a [keys.NAME] table"
            )
        for key in self.keys.values():
            for model in set(key.models or ()) - self.models.keys():
                raise ValueError(f"keys: {unknown('model', model, self.models)}")
        return self

    def kafka_name(self, model: str | None, name: str) -> str:
        """A topic's or a group's name. What belongs to no one model has the model `_`."""
        return self.kafka.names.format(deployment=self.deployment, model=model or "_", name=name)


def config_file(given: Path | None = None) -> Path | None:
    """The file named, else the one in `GEMSBOK_CONFIG`, else `./gemsbok.toml` if it exists."""
    if named := given or os.environ.get("GEMSBOK_CONFIG"):
        return Path(named).absolute()
    return default if (default := Path("gemsbok.toml").absolute()).exists() else None


def load_settings(config: Path | None = None) -> Settings:
    """Read the file and the environment. Command-line options arrive as variables."""
    known = [f"GEMSBOK_{key.upper()}" for key in (*Settings.model_fields, *_CLIENT_VARIABLES)]
    for variable in os.environ:
        if variable.startswith("GEMSBOK_") and variable.split("__")[0] not in known:
            nested = [
                f"GEMSBOK_{table}__{key}".upper()
                for table, field in Settings.model_fields.items()
                if isinstance(field.default, Section)
                for key in type(field.default).model_fields
            ]
            raise BadSettings(unknown("variable", variable, known + nested))
    given: dict[str, Any] = {}
    if path := config_file(config):
        try:
            given = tomllib.loads(path.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise BadSettings(f"cannot read {path}: {error}") from error
        plugins.search_in(path.parent)
    return validated(Settings, given)
