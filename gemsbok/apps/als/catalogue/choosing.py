"""Applies the settings' and a request's wishes to a ranking."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gemsbok.app import Array
from gemsbok.apps.als.catalogue import masks
from gemsbok.apps.als.catalogue.language import parse, pointing, tests
from gemsbok.apps.als.catalogue.masks import Judge, Selection, Selections
from gemsbok.apps.als.rules import NO_RULES, Ranked, Rules
from gemsbok.errors import BadInput, Unavailable, unknown
from gemsbok.routes import Ask

if TYPE_CHECKING:
    from gemsbok.apps.als.model import AlsModel

log = logging.getLogger("gemsbok")
Ranker = Callable[[int, Array, Rules], Ranked]  # so many items, without some, under rules
_QUICK_IDS = 1000
_ROUND = 50  # items ranked at first, of which caps choose


class Chooser:
    def __init__(self, model: "AlsModel") -> None:
        self._settings, self._ids = model.settings, model.items.ids
        self._catalogue = model.stock.catalogue
        self._selections = Selections(self._ids.__len__)
        self._standing = bool(model.settings.filter or model.settings.boosts)
        self._warned: set[str] = set()

    def choose(self, ask: Ask, ranker: Ranker, exclude: Array) -> Ranked:
        """The items up to the end of the page."""
        page = ask.params
        rules = self._rules(ask)
        if page.exclude:
            exclude = np.concatenate([exclude, self._numbers(ask, page.exclude)])
        if "candidates" in page.model_fields_set:
            rules = rules.within(self._numbers(ask, page.candidates), len(self._ids))
        if not (page.cap or self._settings.caps):
            return ranker(page.end, exclude, rules)
        for name, _ in page.cap:
            self._require("cap", name)
        for name in self._settings.caps:
            self._warn("caps", name)
        return self._capped(ask, ranker, exclude, rules, self._settings.caps | dict(page.cap))

    def notes(self, ask: Ask, items: Array) -> list[dict[str, Any]]:
        """What the answer adds to each item: the `fields` that the request names, if any."""
        if not ask.params.fields:
            return [{} for _ in items]
        names = _split(ask.params.fields, self._catalogue.knows)
        found = [each or {} for each in self._catalogue.fields(items)]
        if "*" in names:
            return [{"fields": each} for each in found]
        names = [name for name in names if name != "id"]
        for name in names:
            self._require("fields", name)
        return [{"fields": {name: _value(each, name) for name in names}} for each in found]

    def _rules(self, ask: Ask) -> Rules:
        page = ask.params
        if not (page.filter or page.boost or self._standing or self._catalogue.any_gone):
            return NO_RULES
        key = page.filter, page.boost
        return self._selections.rules(ask, key, lambda: self._selection(ask, *key))

    def _selection(
        self, ask: Ask, filters: Sequence[str], boosts: Sequence[tuple[str, float]]
    ) -> Selection:
        ask.slow_if(sum(map(len, [*filters, *(text for text, _ in boosts)])) > 200)
        judges = [self._judge("filter", text) for text in filters if text.strip()]
        factors = [(self._judge("boost", text), factor) for text, factor in boosts]
        if self._settings.filter:
            try:
                judges.append(self._judge("the setting `filter`", self._settings.filter))
            except BadInput as error:  # it might let through just what it is there to stop
                raise Unavailable(str(error)) from None
        for text, factor in self._settings.boosts.items():
            for test in tests(parse(text)):
                self._warn("boosts", test.field)
            factors.append((masks.judge(parse(text)), factor))
        return Selection(self._catalogue, judges, factors)

    def _judge(self, what: str, text: str) -> Judge:
        for test in tests(tree := parse(text, what)):
            if not self._catalogue.knows(test.field):
                raise BadInput(pointing(what, text, test.at, self._unknown(test.field)))
        return masks.judge(tree)

    def _unknown(self, name: str) -> str:
        if name == "id":
            return "the id is no field; use the parameters `candidates` and `exclude`"
        if names := self._catalogue.names():
            return unknown("field", name, names)
        return f"no item has the field {name[:200]!r}, or any other; send them to /items"

    def _require(self, what: str, name: str) -> None:
        if not self._catalogue.knows(name):
            raise BadInput(f"{what}: {self._unknown(name)}")

    def _warn(self, setting: str, name: str) -> None:
        if not self._catalogue.knows(name) and name not in self._warned:
            self._warned.add(name)
            log.warning("the setting `%s`: %s", setting, self._unknown(name))

    def _numbers(self, ask: Ask, texts: Sequence[str]) -> Array:
        """Of those that the model knows."""
        if not ask.parts:
            texts = _split(texts, lambda text: self._ids.find(text) >= 0)
        ask.slow_if(len(texts) > _QUICK_IDS)
        numbers = self._ids.find_all(pa.array(texts, pa.string()))
        known: Array = numbers[(numbers >= 0) & (numbers < len(self._ids))]
        return known

    def _capped(
        self, ask: Ask, ranker: Ranker, exclude: Array, rules: Rules, caps: Mapping[str, int]
    ) -> Ranked:
        """Go down the ranking. When that runs out, rank again without the values that are full.

        The rounds do not depend on the page, so pages never overlap.
        """
        taken: dict[int, float] = {}
        used: dict[str, Counter[int]] = {name: Counter() for name in caps}
        narrowed, end = rules, ask.params.end
        while len(taken) < end:
            wanted, last = max(_ROUND, len(taken)), min(taken.values(), default=np.inf)
            items, scores = ranker(wanted, np.append(exclude, list(taken)).astype("i4"), narrowed)
            if len(scores) and scores[0] > last > 0:  # the blend's are shares of what is eligible
                scores = np.minimum(scores * (last / scores[0]), last)
            keys = [self._catalogue.keys(name, items) for name in caps]
            for item, score, *own in zip(items.tolist(), scores.tolist(), *keys, strict=True):
                held = list(zip(caps, own, strict=True))
                if all(used[name][key] < caps[name] for name, some in held for key in some):
                    taken[item] = score
                    for name, some in held:
                        used[name].update(set(some))
                    if len(taken) == end:
                        break
            if len(items) < wanted or len(taken) == end:
                break
            narrowed = rules.besides(self._not_full(ask, used, caps))
        return np.array(list(taken), np.int32), np.array(list(taken.values()))

    def _not_full(
        self, ask: Ask, used: Mapping[str, Counter[int]], caps: Mapping[str, int]
    ) -> Array:
        judges = []
        for name, counts in used.items():
            full = np.array(sorted(key for key in counts if counts[key] >= caps[name]), np.int64)
            judges.append(masks.negated(masks.having(name, full, full)))
        mask = Selection(self._catalogue, judges, ()).rules(ask, self._ids.__len__).mask
        assert mask is not None
        return mask


def _split(texts: Sequence[str], known: Callable[[str], bool]) -> list[str]:
    """At commas, unless the whole is a known name."""
    return [
        part
        for text in texts
        for part in (text.split(",") if "," in text and not known(text) else [text])
    ]


def _value(fields: Any, name: str) -> Any:
    """`a.b` is the key `b` of an object under `a`."""
    if isinstance(fields, list):
        return [_value(each, name) for each in fields]
    if not isinstance(fields, dict):
        return None
    outer, dot, inner = name.partition(".")
    return _value(fields.get(outer), inner) if dot and name not in fields else fields.get(name)
