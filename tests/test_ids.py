import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from gemsbok.ids import Ids, hashes

texts = st.lists(st.text("ab0/,\x00é東", max_size=3), max_size=40)


def arrow(values):
    """Chunked and sliced, as columns of real tables are."""
    whole = pa.array(["skipped", *values], pa.string())
    return pa.chunked_array([whole[1:3], whole[3:]])


@given(texts, st.lists(texts, max_size=4))
def test_ids_are_numbered_as_a_dict_would(stored, batches):
    first, expected = Ids(), {text: n for n, text in enumerate(dict.fromkeys(stored))}
    first.add(arrow(stored))
    ids = Ids(first.arrays("x"), "x")
    for batch in [stored, *batches]:
        assert ids.find_all(arrow(batch)).tolist() == [expected.get(t, -1) for t in batch]
        assert ids.add(arrow(batch)).tolist() == [
            expected.setdefault(t, len(expected)) for t in batch
        ]
    assert [ids.find(text) for text in [*expected, "absent"]] == [*range(len(ids)), -1]
    assert ids.texts(np.arange(len(ids))[::-1]) == list(expected)[::-1]


def test_many_ids_survive_the_tables_growth():
    ids, given = Ids(), pa.array([f"id-{n % 150_000}" for n in range(400_000)])
    assert (ids.add(given) == np.arange(400_000) % 150_000).all()
    assert ids.take(np.arange(150_000)).to_pylist() == given[:150_000].to_pylist()


def test_the_hash_is_part_of_the_stored_format():
    assert hashes(pa.array(["", "user-1"])).tolist() == [18284041282127212159, 136678693749460438]
