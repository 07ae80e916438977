"""Users' own code, named in settings as `package.module:Class`."""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from gemsbok.errors import BadSettings, unknown

T = TypeVar("T")
_folders: list[str] = []


def search_in(folder: Path) -> None:
    """Let modules beside the settings file be found, after all that is installed."""
    if str(folder) not in _folders:
        _folders.append(str(folder))


def load(name: str, base: type[T], place: str) -> type[T]:
    """The subclass of `base` that `name` means. `place` is the setting that names it."""
    module_name, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise BadSettings(f'{place}: write {name!r} as "package.module:Class"')
    sys.path += [folder for folder in _folders if folder not in sys.path]
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # it is the user's code, which may raise anything
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and module_name.startswith(error.name or "."):
            cause = "install it, or put it beside the settings file"
        raise BadSettings(f"{place}: cannot import {module_name}; {cause}") from error
    if (found := getattr(module, attribute, None)) is None:
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise BadSettings(f"{place}: {unknown('class', attribute, classes)}")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise BadSettings(f"{place}: {name} is no subclass of gemsbok.{base.__name__}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise BadSettings(f"{place}: {name} lacks {', '.join(missing)}")
    return found


def uninstalled() -> list[ModuleType]:
    """The imported modules that lie beside the settings file, where Ray's workers do not look."""
    return [
        module
        for name, module in list(sys.modules.items())
        if name.isidentifier()
        and not name.startswith(("gemsbok", "__"))
        and (own := getattr(module, "__spec__", None))
        and (beside := PathFinder.find_spec(name, _folders))
        and beside.origin == own.origin
    ]
