import os
import subprocess
import sys

import pyarrow as pa
import pytest

from gemsbok.dataflow import Flow, Shared, by_hash, by_range

pytestmark = pytest.mark.usefixtures("joined")


def rows():
    return Flow.of(range(0, 300, 100)).map(
        lambda start: pa.table(
            {"n": range(start, start + 100), "key": [f"k{n % 7}" for n in range(100)]}
        )
    )


@pytest.mark.parametrize("count", [1, 3, 20])
def test_an_exchange_by_hash_keeps_a_keys_rows_together_and_in_order(count):
    blocks = rows().exchange(by_hash("key"), count).map(lambda table: table.to_pydict()).collect()
    assert len(blocks) == count
    assert sorted(n for block in blocks for n in block["n"]) == list(range(300))
    assert all(block["n"] == sorted(block["n"]) for block in blocks)
    assert sum(len(set(block["key"])) for block in blocks) == 7


def test_steps_take_matching_blocks_and_shared_values():
    ranged = rows().exchange(by_range("n", [0, 10, 10, 300]), 3)
    flow = ranged.map(
        lambda table, own, shared: (len(table), own + shared), Flow.of("abc"), Shared.of("!")
    )
    sizes, names = flow.unzip(2)
    assert (sizes.collect(), names.collect()) == ([10, 0, 290], ["a!", "b!", "c!"])


def test_a_steps_own_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Flow.of([0]).map(lambda n: 1 / n).run().map(str).collect()


def test_a_step_whose_worker_dies_runs_again(tmp_path):
    def once(mark):
        if not mark.exists():
            mark.touch()
            os._exit(1)
        return "again"

    assert Flow.of([tmp_path / "mark"]).map(once).collect() == ["again"]


def test_a_flow_never_makes_ray_start_a_cluster_of_its_own():
    code = "from gemsbok.dataflow import Flow; Flow.of([1]).map(abs).collect()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "a flow needs `gemsbok.cluster.connect`" in done.stderr
