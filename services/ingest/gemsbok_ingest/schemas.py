"""The schemas of Confluent-framed Avro, by id: from `.avsc` files, or from a registry."""

import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote

import fastavro
import httpx
import orjson

from gemsbok.errors import BadSettings, Unavailable
from gemsbok.settings.follow import Follow

_PATIENCE = 4
_NO_SUCH_SCHEMA = 40403  # any other 404 may come from a wrong address


class Schemas:
    def __init__(self, follow: Follow, place: str) -> None:
        files = follow.schemas
        self._for_all = _from_file(files, place) if isinstance(files, Path) else None
        by_id = {} if isinstance(files, Path) else files
        self._known = {number: _from_file(path, place) for number, path in by_id.items()}
        self._registry = _Registry(follow, place) if follow.registry else None

    def get(self, number: int) -> Any:
        """A `ValueError` is the record's fault, and `Unavailable` the registry's."""
        if self._for_all is not None:
            return self._for_all
        if number not in self._known:
            if self._registry is None:
                raise ValueError(f"its schema id {number} is not among the follow's schemas")
            self._known[number] = self._registry.schema(number)
        return self._known[number]


def _from_file(path: Path, place: str) -> Any:
    try:
        path.stat()
        return fastavro.schema.load_schema(str(path))  # with the files that it names, beside it
    except Exception as error:  # fastavro lets through whatever a wrong schema causes
        raise BadSettings(f"{place}.schemas: cannot read {path}: {error}") from error


class _Registry:
    def __init__(self, follow: Follow, place: str) -> None:
        name, password = follow.registry_username or "", follow.registry_password
        try:
            self._client = httpx.Client(
                base_url=follow.registry or "",
                auth=(name, password.get_secret_value()) if password else None,
                verify=ssl.create_default_context(cafile=follow.registry_ca),
                timeout=_PATIENCE,
                trust_env=False,
            )
        except (OSError, httpx.InvalidURL) as error:
            raise BadSettings(f"{place}.registry or registry_ca: {error}") from error
        self._name = f"the schema registry at {follow.registry}"

    def schema(self, number: int) -> Any:
        found = self._get(f"schemas/ids/{number}")
        if found is None:
            raise ValueError(f"{self._name} has no schema {number}")
        if (kind := found.get("schemaType", "AVRO")) != "AVRO":
            raise ValueError(f"its schema {number} is {kind}, not Avro")
        try:
            return self._parsed(found, {}, set())
        except Unavailable:
            raise
        except Exception as error:
            raise ValueError(f"its schema {number} is no valid Avro: {error!r:.200}") from error

    def _parsed(self, found: dict[str, Any], named: dict[str, Any], met: set[str]) -> Any:
        """The schemas that it refers to come first, and leave their types in `named`."""
        for each in found.get("references") or ():
            path = f"subjects/{quote(each['subject'], safe='')}/versions/{int(each['version'])}"
            if path not in met:
                met.add(path)
                self._parsed(self._get(f"{path}?deleted=true") or {}, named, met)
        return fastavro.parse_schema(orjson.loads(found["schema"]), named)

    def _get(self, path: str) -> dict[str, Any] | None:
        try:
            response = self._client.get(path)
        except httpx.HTTPError as error:
            raise Unavailable(f"{self._name} does not answer ({error})") from error
        try:
            found = dict(orjson.loads(response.content))
        except (ValueError, TypeError):
            found = {}
        if response.status_code == 404 and found.get("error_code") == _NO_SUCH_SCHEMA:
            return None
        if not response.is_success or "schema" not in found:
            refused = response.status_code in (401, 403)
            keys = "registry_username and registry_password" if refused else "its address"
            raise Unavailable(
                f"{self._name} answers {response.status_code} and no schema; check {keys}"
            )
        return found
