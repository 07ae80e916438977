"""The tests that every app must pass."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from typing import Any, ClassVar
from unittest import SkipTest
from xml.etree import ElementTree

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from gemsbok import clock, generations, tables
from gemsbok.app import App, Model
from gemsbok.errors import BadInput, GemsbokError
from gemsbok.replies import RAW
from gemsbok.routes import EVENTS
from gemsbok.settings import validated
from gemsbok.testing import services
from gemsbok.testing.answers import differences, misfits
from gemsbok.testing.services import Body, Built, sent

_ROUNDING = 1e-5  # between copies of one generation
_ODD_TEXTS = "never-seen", "ü 世界", " ", '"', "0", "-1e999", ",,,", "{", "[]", "x" * 5000
_READERS = {
    "parquet": lambda content: pq.read_table(pa.BufferReader(content)),
    "pmml": ElementTree.fromstring,
    "json": orjson.loads,
}


class _Sample:
    """A contract's rows, and a generation built on some. The rest come in three `lots`."""

    def __init__(self, contract: type["Contract"]) -> None:
        self.now = clock.now()
        app = services.start(contract.app, contract.settings)
        self.app, self.rows = services.ingest(app, contract.rows, self.now, contract.path)
        assert len(self.rows) >= 12, "give at least 12 rows"
        assert contract.queries, "give some queries"
        # Scattered rows tend to hold ids that the generation knows, and the last ones new ids.
        at = np.arange(len(self.rows))
        late = (at % 5 == 4) | (at >= len(at) * 5 // 6)
        self.early, rest = self.rows.filter(~late), self.rows.filter(late).combine_chunks()
        self.lots = rest[:1], rest[1 : len(rest) // 2], rest[len(rest) // 2 :]
        self.built = Built(self.app, self.early, self.now)

    def learned(self) -> Model:
        model = self.built.load()
        for lot in self.lots:
            model.learn(lot)
        return model


_sample: Callable[[Any], _Sample] = cache(_Sample)


class Contract:
    """Inherit it in a pytest class. Its tests check all that the services rely on.

    class TestWords(Contract):
        app = "wordcount"
        rows = [f"word{n} and more" for n in range(20)]
        queries = ["count/and"]
    """

    app: ClassVar[type[App[Any]] | str]  # the class, or its name in gemsbok.toml
    settings: ClassVar[Mapping[str, Any]] = {}
    rows: ClassVar[Body]  # lines of text or JSON objects, with something in them to learn
    queries: ClassVar[Sequence[str | tuple[str, Body]]]  # a path to GET, or a path and body to POST
    bad_rows: ClassVar[Sequence[Body]] = ()  # each must be refused
    path: ClassVar[str | None] = None  # where rows are sent, if not to the first route that fits
    tolerance: ClassVar[float] = 1e-3  # how far answers may depend on the blocks of a build

    def test_settings_survive_json(self) -> None:
        app = self._sample.app
        stored = orjson.loads(app.settings.model_dump_json())
        again = validated(app.Settings, stored).model_dump()
        assert again == app.settings.model_dump(), f"the settings come back from JSON as {again}"
        assert app.live <= stored.keys(), "`live` names a setting that the app does not have"

    def test_a_saved_generation_answers_in_text_and_json(self) -> None:
        sample = self._sample
        model = Built(sample.app, sample.rows, sample.now).load()
        for path, body in self._requests():
            services.answer(sample.app, model, path, body, as_json=False)
            query, content = services.answer(sample.app, model, path, body, as_json=True)
            if query.shape is not RAW:
                for fault in misfits(orjson.loads(content), query.shape.schema):
                    raise AssertionError(f"{path} does not answer in its shape: {fault}")

    def test_queries_change_nothing_and_do_not_depend_on_hurry(self) -> None:
        model = self._sample.learned()
        first = self._answers(model)
        self._same(self._answers(model), first, "asked again")
        self._same(self._answers(model, hurry=False), first, "asked with no hurry")

    def test_odd_queries_are_answered_or_refused(self) -> None:
        sample, model = self._sample, self._sample.learned()
        for query in sample.app.queries:
            for text in _ODD_TEXTS:
                path = "/".join(text if "{" in part else part for part in query.path.split("/"))
                with _saying(f"on {path!r:.80} with {text!r:.20}; raise BadInput or UnknownId"):
                    self._answer(model, path, text if query.method == "POST" else None)

    def test_training_is_repeatable(self) -> None:
        sample = self._sample
        again = Built(sample.app, sample.early, sample.now).load()
        self._alike(again, sample.built.load(), "trained again (seed what is random)")

    def test_training_does_not_depend_on_blocks(self) -> None:
        sample = self._sample
        cut = self._answers(Built(sample.app, sample.early, sample.now, blocks=5).load())
        self._same(cut, self._answers(sample.built.load()), "trained on 5 blocks", self.tolerance)

    def test_learning_changes_an_answer(self) -> None:
        before = self._answers(self._sample.built.load())
        after = self._answers(self._sample.learned())
        assert any(differences(after, before, 0)), "no query shows what `learn` did"

    def test_copies_share_no_state(self) -> None:
        sample, bystander = self._sample, self._sample.built.load()
        before = self._answers(bystander)
        sample.learned()
        self._same(self._answers(bystander), before, "after another copy has learned")
        self._same(self._answers(sample.built.load()), before, "loaded after a copy has learned")

    def test_a_copy_that_applies_changes_answers_as_the_learner(self) -> None:
        speed, serving = self._sample.built.load(), self._sample.built.load()
        for lot in self._sample.lots:
            self._answers(serving)  # so that a cache that goes stale is found
            serving.apply(sent(speed.learn(lot)))
            self._alike(serving, speed, "after `apply` of what `learn` returned")

    def test_changes_restore_a_copy_that_goes_on_learning(self) -> None:
        load = self._sample.built.load
        steady, restarted = load(), load()
        for lot in (*self._sample.lots, self._sample.lots[1]):  # the last has nothing new in it
            checkpoint, restarted, serving = sent(restarted.changes()), load(), load()
            restarted.apply(checkpoint)
            serving.apply(checkpoint)
            self._alike(restarted, steady, "after `apply` of what `changes` returned")
            steady.learn(lot)
            serving.apply(sent(restarted.learn(lot)))
            self._alike(restarted, steady, "learning on after a restore from `changes`")
            self._alike(serving, steady, "applying updates after a restore from `changes`")

    def test_changes_do_not_disturb_the_learner(self) -> None:
        model = self._sample.learned()
        generations.encode_changes(model.changes())
        restored = self._sample.built.load()
        restored.apply(sent(model.changes()))
        for copy in (model, restored):
            self._alike(copy, self._sample.learned(), "after two calls of `changes`")

    def test_bad_rows_are_refused_and_what_is_accepted_is_usable(self) -> None:
        sample = self._sample
        for row in self.bad_rows:
            with suppress(BadInput):
                services.ingest(sample.app, row, sample.now, self.path)
                raise AssertionError(f"{row!r:.200} was accepted; refuse it in `check`")
        model, accepted = sample.built.load(), [sample.early]
        for write in (each for each in sample.app.writes if each.kind == EVENTS):
            for body in (b"\xff\xfe", *_ODD_TEXTS) if "{" not in write.path else ():
                with _saying(f"on {body!r:.20} to /{write.path}; `check` should raise BadRow"):
                    try:
                        _, rows = services.ingest(
                            sample.app, body, sample.now, write.path, write.method
                        )
                    except BadInput:
                        continue
                    if len(rows):
                        accepted.append(rows)
                        sent(model.learn(rows))
        with _saying("after a build on odd rows that `check` let pass"):
            self._answers(Built(sample.app, tables.concat(accepted), sample.now).load())

    def test_the_score_is_sane(self) -> None:
        sample, app = self._sample, self._sample.app
        if type(app).score is App.score:
            raise SkipTest("the app has no score")
        train, test = services.split(app, sample.rows, sample.now, 0.25)
        built = Built(app, train, sample.now)
        app.score(built.load(), test[:1])  # may be None, but may not fail
        score, again = (app.score(built.load(), test) for _ in range(2))
        assert score and again, "these rows give no score; give more of them"
        assert score.measure and math.isfinite(score.value + score.baseline), f"{score} is unfit"
        assert 0 <= score.error < math.inf, f"{score} has no standard error"
        assert math.isclose(score.value, again.value, rel_tol=_ROUNDING), (
            "the score is not repeatable"
        )
        loss = (score.value - score.baseline) * (1 if score.lower_is_better else -1)
        assert loss <= 2 * score.error, f"{score} is worse than its baseline; see `lower_is_better`"

    def test_exports_can_be_read_and_change_nothing(self) -> None:
        sample = self._sample
        if not sample.app.exports:
            raise SkipTest("the app has no exports")
        for model in (sample.built.load(), sample.learned()):
            before = self._answers(model)
            for name, export in sample.app.exports.items():
                content = export(model)
                assert isinstance(content, bytes) and content, f"the export {name} gave no bytes"
                _READERS.get(name.rpartition(".")[2], len)(content)
            self._same(self._answers(model), before, "after its exports")

    @property
    def _sample(self) -> _Sample:
        return _sample(type(self))

    def _requests(self) -> list[tuple[str, Body | None]]:
        return [(each, None) if isinstance(each, str) else each for each in self.queries]

    def _answer(self, model: Model, path: str, body: Body | None, hurry: bool = True) -> Any:
        """A refusal is an answer too: a query may name an id that only later rows bring."""
        try:
            query, content = services.answer(self._sample.app, model, path, body, True, hurry)
        except GemsbokError as error:
            if error.status >= 500:
                raise
            return f"refused with {error.status}"
        return content.decode() if query.shape is RAW else orjson.loads(content)

    def _answers(self, model: Model, hurry: bool = True) -> dict[str, Any]:
        return {
            f"{path} (query {number})": self._answer(model, path, body, hurry)
            for number, (path, body) in enumerate(self._requests(), 1)
        }

    def _alike(self, model: Model, expected: Model, when: str) -> None:
        self._same(self._answers(model), self._answers(expected), when)

    def _same(self, found: Any, expected: Any, when: str, tolerance: float = _ROUNDING) -> None:
        faults = list(islice(differences(found, expected, tolerance), 5))
        assert not faults, "\n  ".join([f"{when}, the model answers differently:", *faults])


@contextmanager
def _saying(note: str) -> Iterator[None]:
    """An app's own exception says what failed, and this says on what."""
    try:
        yield
    except Exception as error:
        error.add_note(f"The app failed {note}")
        raise
