from pathlib import Path

import pytest
from naive_bayes import NaiveBayes

from gemsbok.testing import Contract, Sandbox


class TestNaiveBayes(Contract):
    app = NaiveBayes
    settings = {"smoothing": 0.5}
    rows = Path(__file__).with_name("messages.txt").read_text()
    queries = ["classify/free lunch tomorrow", "classify/holiday at the station"]
    bad_rows = ["label-only"]


def test_probabilities_follow_the_counts_before_and_after_a_build():
    box = Sandbox(NaiveBayes)
    box.send(["spam Win, win!", "ham lunch"])
    box.train()
    box.send("ham win")
    # Spam has 1 row in 3, and "win" has (2 + 1) / (2 + 2) of it. For ham: 2 in 3, and 2 / 4.
    expected = {"ham": 4 / 7, "spam": 3 / 7}
    assert {p["id"]: p["value"] for p in box.ask("classify/win")} == pytest.approx(expected)
    box.train()
    assert {p["id"]: p["value"] for p in box.ask("classify/win")} == pytest.approx(expected)
