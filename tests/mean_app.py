"""An app whose score is evident: it guesses that a line's number is the mean plus `shift`."""

import numpy as np
import pyarrow as pa
from pydantic import SecretStr

from gemsbok import LineApp, Model, Query, Score, Section
from gemsbok.replies import JSON


def numbers(rows):
    return rows["text"].cast(pa.float64()).to_numpy()


class MeanSettings(Section):
    shift: float = 0
    spare: int = 0
    crash: bool = False
    measure: str = "error"
    label: str = ""
    words: frozenset[str] = frozenset()
    secret: SecretStr | None = None


class Sums(Model):
    def __init__(self, arrays, settings):
        self.sums, self.settings = arrays["sums"].copy(), settings

    def learn(self, rows):
        self.sums += [len(rows), numbers(rows).sum()]
        return self.changes()

    def apply(self, changes):
        self.sums = changes["sums"]["sums"].to_numpy().copy()

    def changes(self):
        return {"sums": pa.table({"sums": self.sums.copy()})}


def sums(model, ask):
    """The count, the sum and the shift"""
    return [*model.sums.tolist(), model.settings.shift]


class Mean(LineApp):
    Settings = MeanSettings
    live = frozenset({"label"})
    queries = (Query("count", sums, JSON),)
    exports = {"sums.txt": lambda model: b"%d" % model.sums[0]}

    def train(self, history):
        if self.settings.crash:
            raise ValueError("as asked")
        values = np.concatenate([numbers(rows) for rows in history.read(["text"])])
        assert len(values) == history.rows
        return {"sums": np.array([len(values), values.sum()])}

    def load(self, arrays, clock):
        return Sums(arrays, self.settings)

    def score(self, model, test):
        guess = model.sums[1] / model.sums[0] + self.settings.shift
        error, naive = (np.abs(numbers(test) - at).mean() for at in (guess, 0))
        return Score(self.settings.measure, error, naive, 0.01, lower_is_better=True)
