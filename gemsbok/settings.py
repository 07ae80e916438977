"""A deployment's settings: `gemsbok.toml`, overridden by `GEMSBOK_…` variables."""

import os
import re
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from gemsbok.errors import BadSettings, unknown
from gemsbok.folder import DEFAULT_DIR, is_loopback

Scope = Literal["query", "inspect", "write", "jobs", "code", "admin"]
M = TypeVar("M", bound=BaseModel)

_CLIENT_VARIABLES = ("URL", "KEY", "CONFIG")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


Name = Annotated[
    str,
    _matching(
        r"[a-z0-9][a-z0-9_-]{0,62}", "a name is up to 63 lower-case letters, digits, _ and -"
    ),
]
Digest = Annotated[str, _matching("[0-9a-f]{64}", "give the 64 digits that sha256sum prints")]


def _duration(value: object) -> object:
    if isinstance(value, timedelta):
        return value
    # A bare number is refused: read in the wrong unit, an age limit would delete the archive.
    if match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd])\s*", str(value)):
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError('write a duration such as "30s", "15m", "6h" or "90d"')


Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    PlainSerializer(lambda span: f"{span.total_seconds():f}s", when_used="json"),
    Field(gt=timedelta(0)),
]


class Section(BaseModel):
    """A table of settings that refuses an unknown key, naming the nearest one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config.get("extra") != "allow":
            for key in sorted(given.keys() - cls.model_fields.keys()):
                raise ValueError(unknown("key", key, cls.model_fields))
        return given


class Http(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    max_body_mb: int = Field(default=256, ge=1, le=1024)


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


class Key(Section):
    sha256: Digest
    tenant: Name = "default"
    scopes: list[Scope] = ["query"]
    models: list[str] | None = None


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


def validated(section: type[M], given: dict[str, Any], *place: str) -> M:
    """Build `section`, or say which key under `place` is wrong and why."""
    try:
        return section(**given)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            where = ".".join(map(str, (*place, *fault["loc"]))).removesuffix(".[key]") or "settings"
            faults.append(f"{where}: {fault['msg'].removeprefix('Value error, ')}")
        raise BadSettings("; ".join(faults)) from None
    except ValueError as error:
        raise BadSettings(str(error)) from error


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
    return validated(Settings, given)
