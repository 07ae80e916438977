"""Finds the app that a model's settings name."""

from importlib.metadata import entry_points
from typing import Any

from gemsbok import plugins
from gemsbok.app import App
from gemsbok.errors import BadSettings, unknown
from gemsbok.generations import survive_storing
from gemsbok.selection.search import candidates
from gemsbok.settings import ModelSettings, validated


def create_app(name: str, model: ModelSettings) -> App[Any]:
    """The app, with its own settings and those of every candidate checked."""
    place, found = f"models.{name}", entry_points(group="gemsbok.apps")
    if model.app not in found.names and not {":", "."} & set(model.app):
        raise BadSettings(f"{place}.app: {unknown('app', model.app, found.names)}")
    target = found[model.app].value if model.app in found.names else model.app
    kind = plugins.load(target, App, f"{place}.app")  # type: ignore[type-abstract]
    app = configured(kind, model.model_extra or {}, place)
    selection = model.selection
    if (selection.vary or selection.threshold is not None) and kind.score is App.score:
        raise BadSettings(f"{place}.selection: the app {model.app} has no score to choose by")
    if not survive_storing(app):
        raise BadSettings(
            f"{place}: a generation cannot hold these settings as JSON; "
            "if one is a secret, the app should list its key in `live`"
        )
    candidates(app, selection, f"{place}.selection.vary")
    return app


def configured(kind: type[App[Any]], own: dict[str, Any], place: str) -> App[Any]:
    """The app under its own keys of a model's table."""
    known = kind.Settings.model_fields
    for key in sorted(own.keys() - known.keys()):
        raise BadSettings(f"{place}: {unknown('key', key, [*known, *ModelSettings.model_fields])}")
    settings = validated(kind.Settings, own, place)
    try:
        return kind(settings)
    except BadSettings as error:
        raise BadSettings(f"{place}: {error}") from error
