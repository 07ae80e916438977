"""A deployment's settings from Oryx's, and the reason for each key that is left behind."""

import re
from typing import Any

from gemsbok.catalog import create_app
from gemsbok.errors import BadSettings
from gemsbok.oryx.conf import Conf
from gemsbok.oryx.models import model_settings
from gemsbok.settings import Settings, validated
from gemsbok.settings.access import password_hash

_MODEL, _PEM, _FOR_EVER = "default", "oryx-tls.pem", "36500d"
_REASONS = {  # the first that matches
    r".*\.lock\.master": "there is no ZooKeeper",
    r"update-topic\..*": "models travel on Gemsbok's own topics, which it creates",
    r"input-topic\.message\..*-class": "records are read as UTF-8 lines; see `format` for others",
    r"speed\.streaming\.generation-interval-sec": "events are learned as they arrive",
    r"(batch|speed)\.(streaming|ui)\..*|default-streaming-config\..*": (
        "there is no Spark; builds run on Ray (see [ray])"
    ),
    r"batch\.storage\..*": "events and models are kept in Gemsbok's own formats (see `store`)",
    r"serving\.(memory|yarn\..*)": "there is no JVM or YARN to size; see `http.workers`",
    r".*\.min-model-load-fraction": "a generation is swapped in whole",
    r"serving\.no-init-topics": "it was for Oryx's own tests",
    r"serving\.api\.(secure-port|key.*)": "no keystore is set",
    r"als\.sample-rate": "every ranking is exact, with no LSH",
    r"kmeans\.runs": "Spark 2 ignored it",
    r"rdf\.hyperparams\.min-(node-size|info-gain-nats)": "Oryx ignored it",
    r"(als|kmeans|rdf|input-schema|ml)\..*": "this app does not read it",
}


def deployment_settings(conf: Conf) -> dict[str, Any]:
    """What `gemsbok.toml` is to hold. Afterwards, `conf` has the notes on all its keys."""
    settings: dict[str, Any] = {}
    name = re.sub(r"[^a-z0-9]+", "-", (conf.optional("id", str) or "").lower())
    if name := name.strip("-")[:63]:
        settings["deployment"] = name
    settings["kafka"] = {"servers": conf.get("input-topic.broker", str)}
    conf.to_do["input-topic.broker"] = (
        "this must be Kafka 2.8 or later. To use an embedded broker, remove kafka.servers"
    )
    settings["http"] = _http(conf)
    if keys := _keys(conf):
        settings["keys"] = keys
    own = model_settings(conf)
    follow = {"topic": conf.exact("input-topic.message.topic"), "format": "oryx"}
    model = {"app": own.pop("app")} | _schedule(conf) | own
    settings["models"] = {_MODEL: model | {"follow": [follow | {"start": "earliest"}]}}
    conf.to_do["batch.storage.data-dir"] = (
        f"Oryx's archive is not read, only what {follow['topic']} still holds. To bring your "
        'history, see "History" in docs/oryx.md before the first start'
    )
    for key in list(conf.unused()):
        why = next((why for keys, why in _REASONS.items() if re.fullmatch(keys, key)), None)
        if why:
            conf.dropped[key] = why
        else:
            conf.to_do[key] = "not a key of Oryx 2.8; if your own code read it, so must its heir"
    try:
        create_app(_MODEL, validated(Settings, settings).models[_MODEL])
    except BadSettings as error:
        raise BadSettings(f"{conf.path} asks for what Gemsbok cannot do: {error}") from error
    return settings


def _http(conf: Conf) -> dict[str, Any]:
    secure = conf.optional("serving.api.keystore-file", str)
    port = "serving.api.secure-port" if secure else "serving.api.port"
    http: dict[str, Any] = {"port": conf.get(port, int)}
    conf.to_do[port] = (
        'Gemsbok listens on loopback only. To serve other machines, set http.host = "0.0.0.0", '
        "which needs a user or a key under [keys]"
    ) + ". A port under 1024 needs privileges" * (0 < http["port"] < 1024)
    if conf.get("serving.api.read-only", bool):
        http["read_only"] = True
    if prefix := (conf.optional("serving.api.context-path", str) or "").strip("/"):
        http["prefix"] = f"/{prefix}"
    if secure:
        http["tls_cert"] = _PEM  # so that it does not start at all, rather than without TLS
        conf.to_do["serving.api.keystore-file"] = (
            f'write the certificate and key of {secure} to {_PEM}: see "TLS" in docs/oryx.md'
        )
        conf.drop("serving.api.port", "with a keystore there is only HTTPS, in Oryx too")
        for key in ("keystore-password", "key-alias"):
            conf.drop(f"serving.api.{key}", "it is needed only to convert the keystore")
    return http


def _keys(conf: Conf) -> dict[str, Any]:
    keys = "serving.api.user-name", "serving.api.password"
    user, password = map(conf.exact, keys)
    if user is None or password is None:
        if user or password:
            conf.to_do[keys[bool(user)]] = (
                "it is not set, so no password will be asked for; "
                "if a variable gives it, set that and import again"
            )
        return {}
    secret, scopes = password_hash(user, password), ["query", "inspect", "write"]
    return {"oryx": {"user": user, "password_hash": secret, "scopes": scopes}}


def _schedule(conf: Conf) -> dict[str, Any]:
    seconds = conf.get("batch.streaming.generation-interval-sec", int)
    schedule = {"train_interval": f"{seconds}s", "max_model_age": _FOR_EVER}
    for what in ("data", "model"):
        hours = conf.get(key := f"batch.storage.max-age-{what}-hours", int)
        if hours > 0:
            schedule[f"max_{what}_age"] = f"{hours}h"
        elif not hours:
            conf.to_do[key] = f"an age of 0 is not carried over; set max_{what}_age to another"
    return schedule
