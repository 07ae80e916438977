"""Online naive Bayes for text. A row is a label, white space, and the text: `spam Win money!`."""

import math
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

import gemsbok

ROW = r"(?s)^\s*(?P<label>\S+)\s+(?P<text>\S.*)"
ANY = "*"  # no real word. Every row gets it once, so its count is a label's number of rows


def words_of(texts):
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts), "[[:punct:]]", " ")
    marked = pc.binary_join_element_wise(spaced, ANY, " ")
    return pc.utf8_split_whitespace(pc.utf8_ltrim_whitespace(marked))


def parse(rows):
    """Each row's label and text, which are null if it lacks either."""
    return pc.extract_regex(rows["text"].combine_chunks(), ROW).flatten()


def tally(rows):
    """A table of label, word and count."""
    labels, texts = parse(rows)
    words = words_of(texts)
    pairs = pa.table({"label": labels.take(words.value_parent_indices()), "word": words.flatten()})
    return pairs.group_by(["label", "word"]).aggregate([([], "count_all")])


def counter(table):
    labels, words, counts = table.to_pydict().values()
    return Counter(dict(zip(zip(labels, words, strict=True), counts, strict=True)))


class Classifier(gemsbok.Model):
    def __init__(self, trained, smoothing):
        self.smoothing, self.vocabulary = smoothing, set()
        self.counts, self.totals, self.live = Counter(), Counter(), Counter()
        self.add({(label, word): count for label, word, count in trained})

    def add(self, counts):
        self.counts.update(counts)
        for (label, word), count in counts.items():
            self.totals[label] += count if word != ANY else 0
            self.vocabulary.add(word)

    def learn(self, rows):
        changes = {"counts": tally(rows)}
        self.apply(changes)
        return changes

    def apply(self, changes):
        counts = counter(changes["counts"])
        self.add(counts)
        self.live.update(counts)

    def changes(self):
        labels, words = [label for label, _ in self.live], [word for _, word in self.live]
        return {"counts": pa.table({"label": labels, "word": words, "n": list(self.live.values())})}

    def probabilities(self, words):
        """By label, likeliest first."""
        known = [word for word in words if word in self.vocabulary and word != ANY]
        logs, unseen = {}, self.smoothing * (len(self.vocabulary) - 1)
        for label, total in self.totals.copy().items():  # another thread may be adding one
            shares = ((self.counts[label, w] + self.smoothing) / (total + unseen) for w in known)
            logs[label] = math.log(self.counts[label, ANY]) + sum(map(math.log, shares))
        top = max(logs.values())
        odds = {label: math.exp(log - top) for label, log in logs.items()}
        whole = sum(odds.values())
        return sorted(((k, v / whole) for k, v in odds.items()), key=lambda p: (-p[1], p[0]))


def classify(model, ask, text):
    """Each label's probability, likeliest first"""
    return model.probabilities(words_of([text])[0].as_py())


class Settings(gemsbok.Section):
    smoothing: float = Field(default=1.0, gt=0)


class NaiveBayes(gemsbok.LineApp):
    Settings = Settings
    queries = (gemsbok.Query("classify/{text}", classify, gemsbok.SCORES),)

    def check(self, rows):
        if (row := pc.index(parse(rows)[0].is_null(), True).as_py()) >= 0:
            raise gemsbok.BadRow(row + 1, "write a label, a space, and the text")

    def train(self, history):
        counts = Counter()
        for block in history.read(["text"]).map(tally):  # a Ray task for each block
            counts.update(counter(block))
        return {"counts": gemsbok.packed([[*pair, count] for pair, count in counts.items()])}

    def load(self, arrays, clock):
        return Classifier(gemsbok.unpacked(arrays["counts"]), self.settings.smoothing)

    def score(self, model, test):
        labels, texts = parse(test)
        guesses = [model.probabilities(words)[0][0] for words in words_of(texts).to_pylist()]
        commonest = model.probabilities([])[0][0]
        right, baseline = (pc.mean(pc.equal(labels, g)).as_py() for g in (guesses, commonest))
        return gemsbok.Score(
            "accuracy", right, baseline, math.sqrt(right * (1 - right) / len(test))
        )
