"""Reads Oryx's HOCON file over Oryx's defaults, and keeps account of what became of each key."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from unittest.mock import patch

from pydantic import TypeAdapter, ValidationError
from pyhocon import ConfigException, ConfigFactory, ConfigParser, ConfigTree
from pyhocon.config_tree import ConfigValues, NoneValue
from pyparsing import ParseBaseException

from gemsbok.errors import BadSettings

T = TypeVar("T")
_DEFAULTS = Path(__file__).with_name("defaults.conf")
_MERGE = ConfigTree.merge_configs
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


class Conf:
    """Keys are named without their `oryx.`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.dropped: dict[str, str] = {}  # why, by key
        self.to_do: dict[str, str] = {}
        self._used: set[str] = set()
        defaults, tree = ConfigFactory.parse_file(_DEFAULTS), self._parse()
        self._defaults = _leaves(defaults["oryx"])
        written = {key.removeprefix("oryx.") for key in _leaves(tree) if key.startswith("oryx.")}
        if not dict.get(tree, "oryx"):
            raise BadSettings(f"{path} has no `oryx` section, so it is not Oryx 2's configuration")
        _complete(tree, defaults)
        try:
            ConfigParser.resolve_substitutions(tree)
            self._values = self._defaults | _leaves(tree.get_config("oryx"))
        except (ConfigException, RecursionError) as error:
            cause = re.sub(r"Token '.*'", "A value", str(error), flags=re.DOTALL)  # or a password
            raise BadSettings(f"cannot read {path}: {cause}") from None
        self.given = [
            key
            for key, value in self._values.items()
            if value is not None and (key in written or value != self._defaults.get(key))
        ]

    def _parse(self) -> ConfigTree:
        """Pyhocon has no option for includes: it would fetch a URL, and pass over a lost file."""

        def refuse(address: str, **_: object) -> NoReturn:
            raise BadSettings(
                f"{self.path} includes a URL or a package, and only local files are read; "
                "save it beside the file, and include it by name"
            )

        def local(name: str | Path, required: bool = True, **_: object) -> Any:
            path = Path(name)
            if not path.exists() and (longer := Path(f"{path}.conf")).exists():
                path = longer
            if not required and not path.exists():
                self.to_do[f"include {path}"] = "there is no such file, so nothing of it is here"
                return ConfigTree()
            try:
                text = path.read_text("utf-8-sig")
                return ConfigFactory.parse_string(text, str(path.parent), resolve=False)
            except ParseBaseException as error:  # its own text might quote a password
                place = f"line {error.lineno}, column {error.column}"
                raise BadSettings(f"cannot read {path}: not valid HOCON at {place}") from None
            except (OSError, ValueError, ConfigException) as error:
                raise BadSettings(f"cannot read {path}: {error}") from error
            except RecursionError:
                raise BadSettings(f"cannot read {path}: it includes itself") from None

        with (
            patch.multiple(ConfigFactory, parse_URL=refuse, parse_file=local),
            patch.object(ConfigParser, "resolve_package_path", refuse),
            patch.object(ConfigTree, "merge_configs", staticmethod(_merged)),
        ):
            found = local(self.path)
        return found if isinstance(found, ConfigTree) else ConfigTree()

    def raw(self, key: str) -> Any:
        self._used.add(key)
        return self._values.get(key)

    def get(self, key: str, kind: type[T]) -> T:
        return self.typed(key, self.raw(key), kind)

    def exact(self, key: str) -> str | None:
        """Text that may not be read as a number first: 007 would become 7."""
        if not isinstance(value := self.raw(key), str | None):
            self.refuse(key, "must be text in quotes")
        return value

    def optional(self, key: str, kind: type[T]) -> T | None:
        return None if self.raw(key) is None else self.get(key, kind)

    def names(self, key: str) -> list[str] | None:
        listed = self.optional(key, list)
        return None if listed is None else [self.typed(key, each, str) for each in listed]

    def typed(self, key: str, value: Any, kind: type[T]) -> T:
        """As in HOCON, text may hold a number or a boolean, and the reverse."""
        if kind is str and isinstance(value, int | float):
            value = str(value).lower()
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError:
            wanted = _KINDS.get(kind, "text in quotes")
            raise BadSettings(f"{self.path}: oryx.{key} must be {wanted}") from None

    def refuse(self, key: str, cause: str) -> NoReturn:
        raise BadSettings(f"{self.path}: oryx.{key} {cause}")

    def drop(self, key: str, why: str) -> None:
        if key in self.given:
            self.dropped[key] = why

    def unused(self) -> Iterator[str]:
        told = self._used | self.dropped.keys() | self.to_do.keys()
        return (key for key in self.given if key not in told)


def _merged(earlier: ConfigTree, later: ConfigTree, copy_trees: bool = False) -> ConfigTree:
    """Pyhocon's own forgets the value that an unset `${?NAME}` is to leave in force."""
    unresolved = [each for each in dict.values(later) if isinstance(each, ConfigValues)]
    before = [each.overridden_value for each in unresolved]
    _MERGE(earlier, later, copy_trees)
    for each, value in zip(unresolved, before, strict=True):
        if value is not None:
            each.overridden_value = value
    return earlier


def _complete(tree: ConfigTree, defaults: ConfigTree | None) -> None:
    """Add the defaults, and tie each substitution to its tree: pyhocon leaves it tied to a copy."""
    for key, value in dict.items(tree):
        if isinstance(value, ConfigTree):
            _complete(value, dict.get(defaults, key) if isinstance(defaults, dict) else None)
        while isinstance(value, ConfigValues):
            value.parent, value.key = tree, key
            value = value.overridden_value
    for key, default in dict.items(defaults) if isinstance(defaults, dict) else ():
        if dict.get(tree, key) is None:
            tree[key] = default


def _leaves(tree: ConfigTree, prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in dict.items(tree):
        name = prefix + key.strip('"')
        if isinstance(value, ConfigTree):
            found |= _leaves(value, f"{name}.")
        else:
            found[name] = None if isinstance(value, NoneValue) else value
    return found
