"""The filter language against plain Python, and its messages."""

import operator
from datetime import UTC, datetime

import numpy as np
import orjson
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemsbok.apps.als.catalogue import contents, fields, masks, parts, values
from gemsbok.apps.als.catalogue.language import parse
from gemsbok.errors import BadInput
from gemsbok.routes import Ask

NAMES = {"a": "a", "b": "b", "in stock": '"in stock"', "not": "`not`"}
DAY = datetime(1960, 3, 1, tzinfo=UTC).timestamp() * 1000
# As an item has it, as a filter writes it, and what it means.
VALUES = [
    (0, "0", 0), (1, "1.0", 1), (-2.5, "-2.5", -2.5), (7, "'7'", 7), ("7.00", "7", 7),
    (True, "TRUE", 1), ("false", "false", 0),
    ("1960-03-01", "1960-03-01", DAY),
    ("1960-03-01T02:00:00+01:00", "'1960-03-01 01:00'", DAY + 3.6e6),
    ("007", "007", "007"), (10**17 + 1, f"{10**17 + 1}", "big"), (10**17, f"'{10**17}'", "BIG"),
    ("red", "red", "red"), ("Red", '"Red"', "Red"), ("it's", "'it''s'", "it's"),
    ("é or", "'é or'", "é"),
]  # fmt: skip
MEANINGS = {orjson.dumps(held): meant for held, _, meant in VALUES}
SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

held = st.sampled_from([each[0] for each in VALUES])
items = st.dictionaries(st.sampled_from(list(NAMES)), held | st.none() | st.lists(held, max_size=3))
literals = st.sampled_from(VALUES)
bounds = literals.filter(lambda each: not isinstance(each[2], str))


def meanings(item, name):
    own = item.get(name)
    return [
        MEANINGS[orjson.dumps(v)] for v in (own if type(own) is list else [own]) if v is not None
    ]


@st.composite
def simple(draw):
    """A filter's text, and the same in Python."""
    name, no = draw(st.sampled_from(list(NAMES))), draw(st.booleans())
    some, low, high = draw(st.lists(literals, min_size=1, max_size=12)), draw(bounds), draw(bounds)
    sign, word = draw(st.sampled_from(list(SIGNS))), "not " * no
    text, passes, negated = draw(
        st.sampled_from(
            [
                (f"{'!' * no}= {some[0][1]}", lambda v: v == some[0][2], no),
                (
                    f"{word}IN ({', '.join(v[1] for v in some)})",
                    lambda v: v in [e[2] for e in some],
                    no,
                ),
                (f"{sign}{low[1]}", lambda v: type(v) is not str and SIGNS[sign](v, low[2]), False),
                (
                    f"{word}between {low[1]} and {high[1]}",
                    lambda v: type(v) is not str and low[2] <= v <= high[2],
                    no,
                ),
                (f"is {word}null", lambda v: True, not no),
                ("", lambda v: v == 1, False),
            ]
        )
    )
    return f"{NAMES[name]} {text}", lambda item: any(map(passes, meanings(item, name))) != negated


def compound(inner):
    def joined(a, b, c):
        return f"({a[0]} or {b[0]} and not {c[0]})", lambda i: a[1](i) or (b[1](i) and not c[1](i))

    return st.builds(joined, inner, inner, inner)


filters = st.recursive(simple(), compound, max_leaves=6)


def objects(given):
    return pa.array([None if i is None else orjson.dumps(i) for i in given], pa.large_string())


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    filters,
    st.lists(items, min_size=1, max_size=6),
    st.lists(st.dictionaries(st.integers(0, 8), items | st.none(), min_size=1), max_size=4),
    st.sampled_from([0, 1000]),
)
def test_a_kept_mask_follows_the_catalogue(case, stored, updates, slack):
    text, oracle = case
    catalogue = contents.Catalogue(parts.store(objects(stored), np.zeros(len(stored), bool)))
    judge, now = masks.judge(parse(text)), dict(enumerate(stored))
    kept = masks.Selection(catalogue, [judge], [(judge, 2)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contents, "_SLACK", slack)
        for update in [{}, *updates]:
            catalogue.add(np.array(list(update), np.int32), objects(update.values()))
            now |= update
            count = max(now) + 2
            expected = [(i := now.get(n, {})) is not None and oracle(i) for n in range(count)]
            for selection in kept, masks.Selection(catalogue, [judge], [(judge, 2)]):
                rules = selection.rules(Ask(None), range(count).__len__)
                assert rules.mask.tolist() == rules.boosts.lifted.mask.tolist() == expected
                assert rules.count == sum(expected)
                assert (rules.boosts.factors[rules.eligible] == 2).all()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(items, min_size=1, max_size=3))
def test_many_items_are_read_as_few_are(some):
    many = objects(some * 101)
    [(_, quick)], plain = fields.read(many), fields._any(many.to_pylist())
    assert {name: (f.rows.tolist(), f.keys().tolist()) for name, f in quick.items()} == {
        name: (f.rows.tolist(), f.keys().tolist()) for name, f in plain.items()
    }


@pytest.mark.parametrize(
    "texts",
    [
        ["1", "-0.5", "x", "01", "1e5", "1234567890123456"],
        ["2024-02-29", "1901-01-01 10:00", "2024-02-29T10:00:00.25"],
        ["2024-02-29T10:00:00Z", "2024-02-29T10:00:00-05:30"],
        ["2023-02-29", "2024-01-01T25:00", "True", "3", "2024-01-01T00:00:00.123456Z"],
    ],
)
def test_columns_obey_the_rule_for_one_value(texts):
    np.testing.assert_array_equal(values.numbers(pa.array(texts)), list(map(values.number, texts)))


@pytest.mark.parametrize(
    ("text", "cause", "place"),
    [
        ("price <", "expected a value, not the end", 7),
        ("price < cheap", "a range takes a number", 8),
        ("a = 1 b = 2", "expected and, or, or the end", 6),
        ("a = 1 and", "expected a field", 9),
        ("(a = 1", "closing bracket", 6),
        ("a = 'x", "quote is not closed", 4),
        ("a = 1 && b", "'&' has no meaning", 6),
        ("a like 'x'", "expected a comparison", 2),
        ("a in (1 2)", "expected a comma", 8),
        ("a in 1", "expected a list", 5),
        ("a is 1", "expected null", 5),
        ("a between 1 or 2", "expected and,", 12),
    ],
)
def test_an_error_points_at_the_place(text, cause, place):
    with pytest.raises(BadInput, match=cause) as caught:
        parse(text)
    assert str(caught.value).split("\n")[1:] == [text, " " * place + "^"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("not " * 4000 + "a", "nested"),
        ("a or " * 101 + "a", "more than 100"),
        ("a" * 20_001, "longer"),
    ],
    ids=["deep", "wide", "long"],
)
def test_limits(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse(text)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"a1()[],'=<\"`", "and", "not", "in", "is", "null", "between"])))
def test_any_text_is_a_filter_or_is_refused(words):
    try:
        judge = masks.judge(parse(" ".join(words)))
    except BadInput as error:
        assert str(error).endswith("^")
    else:
        assert judge(parts.Blank(), 0, 1).shape == (1,)


def test_the_kept_masks_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(masks, "MOST_BYTES", 4100)
    catalogue, made = contents.Catalogue({}), []
    kept = masks.Selections(lambda: 1000)

    def make():
        made.append(masks.Selection(catalogue, [], []))
        return made[-1]

    for key in [0, 1, 2, 3, 0, 4, 0, 1]:
        kept.rules(Ask(None), key, make)
    assert len(made) == 6
