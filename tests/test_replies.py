import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemsbok.replies import SCORES, number_text


@pytest.mark.parametrize(
    "text",
    ["1.0", "0.0", "0.001", "9.99E-4", "1.0E-5", "-2.5E-7", "9999999.0", "1.0E7", "1.2345E20"],
)
def test_numbers_are_printed_as_java_does(text):
    assert number_text(float(text)) == text


@given(st.lists(st.tuples(st.text(',"\n\r a東', min_size=1), st.floats(allow_nan=False))))
def test_a_csv_reader_gets_back_every_id_and_score(pairs):
    rows = csv.reader(io.StringIO(SCORES.render(pairs, False).decode(), newline=""))
    assert [(name, float(value)) for name, value in rows] == pairs
