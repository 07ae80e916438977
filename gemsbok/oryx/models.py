"""The settings under which each app behaves as Oryx's did."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from gemsbok.errors import unknown
from gemsbok.oryx.conf import Conf

_CLASSES = ("batch.update-class", "speed.model-manager-class", "serving.model-manager-class")
_RESOURCES = "serving.application-resources"
_BUILT_IN = re.compile(r"com\.cloudera\.oryx\.(?:app\.[\w.]*?\b(als|kmeans|rdf)|(example))\b[\w.]*")
_SHARED = re.compile(r"com\.cloudera\.oryx\.app\.serving(\.clustering|\.classreg)?")
_TINY = 1e-9


@dataclass
class _Model:
    conf: Conf
    keys: dict[str, Any] = field(default_factory=dict)
    vary: dict[str, Any] = field(default_factory=dict)
    negated: bool = False  # Oryx's score is minus an error

    def tunable(self, name: str, key: str, kind: type[Any]) -> None:
        """One value, `[min, max]`, or a list of texts."""
        conf, given = self.conf, self.conf.raw(key)
        listed = given if isinstance(given, list) and given else [given]
        values = [conf.typed(key, each, kind) for each in listed]
        if kind is not str and len(values) > 2:
            conf.to_do[key] = (
                "Oryx took the first two values as a range and ignored the rest, and so does this "
                f"file; to try them all, list them as selection.vary.{name}"
            )
            values = values[:2]
        if kind is float and 0 in values:
            conf.to_do[key] = f"{name} must be above 0, so 0 became {_TINY}"
            values = [value or _TINY for value in values]
        if len(set(values)) == 1:
            self.keys[name] = values[0]
        elif conf.get("ml.eval.test-fraction", float):
            self.vary[name] = values if kind is str else {"min": min(values), "max": max(values)}
        else:
            self.keys[name] = values[0] if kind is str else kind(sum(values) / 2)
            conf.to_do[key] = f"with no test rows nothing is chosen, so {name} is {self.keys[name]}"


def model_settings(conf: Conf) -> dict[str, Any]:
    """The app's keys, and its `selection` if it has one."""
    section = _section(conf)
    model = _Model(conf, {"app": {"rdf": "forest", "example": "wordcount"}.get(section, section)})
    if conf.raw(_CLASSES[0]) and conf.raw(_CLASSES[2]) and not conf.raw(_CLASSES[1]):
        model.keys["speed"] = False
    if section == "example":
        return model.keys
    {"als": _als, "kmeans": _kmeans, "rdf": _forest}[section](model)
    return model.keys | {"selection": _selection(model)}


def _section(conf: Conf) -> str:
    """Which of Oryx's apps it is: by its classes, or else by the section that the file fills."""
    found, custom = [], []
    for key in (*_CLASSES, _RESOURCES):
        for name in (conf.optional(key, str) or "").replace(",", " ").split():
            if built_in := _BUILT_IN.fullmatch(name):
                found.append(built_in[1] or built_in[2])
            elif not _SHARED.fullmatch(name):
                custom.append((key, name))
    if len(set(found)) > 1:
        conf.refuse(_CLASSES[0], f"and the other classes are of several apps: {sorted(set(found))}")
    filled = [key.partition(".")[0] for key in conf.given]
    guesses = [each for each in filled if each in ("als", "kmeans", "rdf")]
    if "input-schema" in filled:
        guesses.append("rdf" if "input-schema.target-feature" in conf.given else "kmeans")
    section = [*found, *guesses, "example"][0]
    stand_in = "a built-in app" if found or guesses else "the word counter, which archives lines,"
    for key, name in custom:
        conf.to_do[key] = (
            f"{name} is Java of your own. Write it as a Python app (docs/apps.md) and name that "
            f"in `app`; until then, {stand_in} stands in"
        )
    if not found and not custom:
        conf.to_do[_CLASSES[0]] = "no class is named, so `app` is a guess; check it"
    return section


def _als(model: _Model) -> None:
    conf, keys = model.conf, model.keys
    model.tunable("rank", "als.hyperparams.features", int)
    keys["iterations"] = conf.get("als.iterations", int)
    keys["implicit"] = conf.get("als.implicit", bool)
    model.negated = not keys["implicit"]
    if keys["implicit"]:
        model.tunable("alpha", "als.hyperparams.alpha", float)
    else:
        conf.drop("als.hyperparams.alpha", "ratings have no alpha, in Oryx either")
    model.tunable("regularization", "als.hyperparams.lambda", float)
    keys["regularizer"] = "count"
    keys["log_strength"] = conf.get("als.logStrength", bool)
    if keys["log_strength"]:
        model.tunable("epsilon", "als.hyperparams.epsilon", float)
    else:
        conf.drop("als.hyperparams.epsilon", "it counts only with logStrength, in Oryx too")
    keys["decay"] = conf.get("als.decay.factor", float)
    keys["zero_threshold"] = conf.get("als.decay.zero-threshold", float)
    keys["ranking"] = "als"
    if conf.get("als.no-known-items", bool):
        keys["known_items"] = False
    if rescorers := conf.optional(key := "als.rescorer-provider-class", str):
        conf.to_do[key] = (
            f"write {rescorers} in Python and list it in `rescorers` (docs/apps.md); until then, "
            "nothing is filtered or rescored"
        )


def _kmeans(model: _Model) -> None:
    conf, keys = model.conf, model.keys
    model.tunable("k", "kmeans.hyperparams.k", int)
    keys["iterations"] = conf.get("kmeans.iterations", int)
    keys["scale"] = False
    keys["init"] = conf.get("kmeans.initialization-strategy", str).lower()
    keys["measure"] = conf.get("kmeans.evaluation-strategy", str).lower()
    model.negated = keys["measure"] == "davies_bouldin"
    keys |= _table(conf)


def _forest(model: _Model) -> None:
    conf, keys, table = model.conf, model.keys, _table(model.conf)
    target = conf.optional(key := "input-schema.target-feature", str)
    if table["types"].get(target, "ignore") == "ignore":
        conf.refuse(key, "must name a feature that is no id and is not ignored")
    model.negated = regression = table["types"][target] == "number"
    keys["target"], keys["task"] = target, "regression" if regression else "classification"
    keys["trees"] = conf.get("rdf.num-trees", int)
    model.tunable("max_depth", "rdf.hyperparams.max-depth", int)
    model.tunable("max_bins", "rdf.hyperparams.max-split-candidates", int)
    if regression:
        keys["impurity"] = "variance"
        if conf.raw(key := "rdf.hyperparams.impurity") != "variance":
            conf.drop(key, "regression needs variance")
    else:
        model.tunable("impurity", "rdf.hyperparams.impurity", str)
    # These two are what Spark chose for Oryx.
    inputs = sum(kind != "ignore" for kind in table["types"].values()) - 1
    tried = inputs if keys["trees"] == 1 else inputs / 3 if regression else math.sqrt(inputs)
    keys |= {"min_leaf": 1, "features_per_split": math.ceil(tried)} | table


def _table(conf: Conf) -> dict[str, Any]:
    names = conf.names("input-schema.feature-names")
    count = conf.get("input-schema.num-features", int)
    if not (names := names or list(map(str, range(count)))):
        conf.refuse("input-schema.feature-names", "or num-features must be set")
    listed = {}
    for role in ("id", "ignored", "numeric", "categorical"):
        listed[role] = conf.names(key := f"input-schema.{role}-features")
        for name in sorted(set(listed[role] or ()) - set(names)):
            conf.refuse(key, f"has an {unknown('feature', name, names)}")
    numeric = listed["numeric"]
    if numeric is not None:
        conf.drop("input-schema.categorical-features", "numeric-features wins, in Oryx too")
    elif listed["categorical"] is None:
        conf.refuse("input-schema.numeric-features", "or categorical-features must be set")
    else:
        numeric = [name for name in names if name not in listed["categorical"]]
    types = dict.fromkeys(names, "category") | dict.fromkeys(numeric, "number")
    types |= dict.fromkeys([*(listed["id"] or ()), *(listed["ignored"] or ())], "ignore")
    return {"missing": [], "columns": names, "types": types}  # to Oryx, NA is a category


def _selection(model: _Model) -> dict[str, Any]:
    conf = model.conf
    selection: dict[str, Any] = {"test_fraction": conf.get("ml.eval.test-fraction", float)}
    threshold = conf.optional(key := "ml.eval.threshold", float)
    if threshold is not None and not selection["test_fraction"]:
        conf.drop(key, "with a test-fraction of 0 there is no score to hold against it")
    elif threshold is not None and model.keys.get("measure") == "sse":
        conf.to_do[key] = (
            "squared errors are summed over the test rows alone here; set selection.threshold "
            "from the scores that `gemsbok models` shows"
        )
    elif threshold is not None:
        selection["threshold"] = -threshold if model.negated else threshold
        conf.to_do[key] = (
            "the test rows come from all history here, so compare the threshold with the first "
            "scores that `gemsbok models` shows"
        )
    if model.vary:
        selection["search"] = conf.get("ml.eval.hyperparam-search", str)
        selection["candidates"] = conf.get("ml.eval.candidates", int)
        selection["parallelism"] = conf.get("ml.eval.parallelism", int)
        selection["vary"] = model.vary
    else:
        for key in ("hyperparam-search", "candidates", "parallelism"):
            conf.drop(f"ml.eval.{key}", "no hyperparameter varies, so there is one candidate")
    return selection
