"""The first valid commit wins, and the housekeeping that is decided from the state."""

from dataclasses import replace
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemsbok import generations
from gemsbok.catalog import create_app
from gemsbok.clock import DAY
from gemsbok.control import lineup
from gemsbok.control.fold import fold
from gemsbok.settings import ModelSettings
from gemsbok_batch.compaction import FAN_IN, FULL, expired, mergeable
from gemsbok_batch.housekeeping import outdated
from gemsbok_batch.schedule import is_due
from gemsbok_schemas.records import (
    Activation,
    Archived,
    ArchiveFile,
    Built,
    Checkpoint,
    Command,
    Compacted,
    ControlState,
    Erased,
    Generation,
    Inferred,
    LogOpened,
    Outcome,
    Retired,
    Started,
    StoredFile,
)

SETTINGS = ModelSettings()
APP = create_app("default", SETTINGS)


def file(name, start, end, rows=10, time=0, kind="events"):
    return ArchiveFile(StoredFile(name, 0, ""), kind, rows, start, end, time, time)


def archived(*files, resets=0, sources=None):
    return Archived(files[0].start, files[-1].end, resets, list(files), sources or {}, 0, 0)


def built(number, position=0, events=10, resets=0):
    generation = Generation(number, 1, APP.settings.model_dump_json(), position, events, 0, 0, [])
    return Built(generation, None, position, resets, 0)


def state_of(*records):
    return reduce(fold, records, ControlState())


def paths(state):
    return [each.file.path for each in state.files]


def test_an_archive_commit_must_start_where_the_last_ended():
    files = file("won", 0, 5), file("lost", 0, 7), file("gap", 6, 9), file("next", 5, 9)
    assert paths(state_of(*map(archived, files))) == ["won", "next"]


def test_of_two_compactions_of_one_file_the_first_counts():
    state = state_of(
        archived(file("a", 0, 1), file("b", 1, 2), file("c", 2, 3)),
        Compacted(["a", "b"], [file("ab", 0, 2)]),
        Compacted(["b", "c"], [file("bc", 1, 3)]),
    )
    assert paths(state) == ["ab", "c"]


def test_a_build_answers_the_commands_that_it_covers_and_a_number_is_used_once():
    early, late = Command("early", "train", 3, 0), Command("late", "train", 9, 0)
    state = state_of(early, late, early, built(1, 5), built(1, 9), early)
    assert (state.commands, state.outcomes) == ([late], [Outcome("early", 1)])
    assert [generation.position for generation in state.generations] == [5]


def test_work_from_before_a_reset_cannot_land_after_it():
    reset = Command("r", "reset", 5, 0)
    before = archived(file("a", 0, 5), sources={"file:x": 1, "input:y": 2}), built(1)
    stale = archived(file("b", 5, 6)), built(2), Checkpoint(Activation("c", 1, None, 0), "", 0)
    state = state_of(*before, reset, *stale, archived(file("c", 5, 7), resets=1), reset)
    assert (paths(state), state.generations, state.checkpoint) == (["c"], [], None)
    assert state.sources == {"input:y": 2}


def test_positions_rise_across_a_new_events_topic():
    first, second = LogOpened("a", None, "Line", 0), LogOpened("b", "a", "Line", 0)
    state = state_of(first, archived(file("a", 0, 5)), second, second, first)
    assert (state.events_log, state.position, paths(state), len(state.notices)) == (
        "b",
        2**40,
        ["a"],
        1,
    )


def test_the_newest_generation_and_the_one_in_use_are_never_retired():
    state = state_of(*map(built, range(1, 8)), Checkpoint(Activation("c", 1, None, 0), "", 0))
    assert outdated(state, SETTINGS, 0) == [2]
    assert outdated(state, SETTINGS, 8 * DAY) == [6, 5, 4, 3, 2]
    assert [g.number for g in fold(state, Retired(list(range(9)))).generations] == [1, 7]


def test_when_a_build_is_due():
    def due(state, seconds, settings=SETTINGS):
        return is_due(state, settings, create_app("default", settings), seconds * 1000)

    first = state_of(archived(file("a", 0, 5)))
    assert [due(ControlState(), 99), due(first, 1), due(first, 3)] == [False, False, True]
    assert not due(first, 3, ModelSettings(auto_train=False))
    trained = fold(first, built(1, 5))
    assert [due(trained, 9999), due(trained, 1, ModelSettings(rank=3))] == [False, True]
    more = fold(trained, archived(file("b", 5, 6, rows=1)))
    assert [due(more, 99), due(more, 3600)] == [False, True]
    assert due(fold(more, archived(file("c", 6, 7))), 3)
    failed = fold(first, Built(None, "why", 5, 0, 0))
    assert [due(failed, 9), due(failed, 61)] == [False, True]


def test_files_expire_by_arrival_and_keys_by_the_logs_own_time():
    files = [file("old", 0, 1), file("new", 1, 2, time=5 * DAY), file("keys", 0, 1, kind="keys")]
    assert expired(files, None, 99 * DAY) == []
    assert expired(files, 2 * DAY, 6 * DAY) == files[:1]
    assert expired([*files, file("later", 2, 3, time=3 * DAY, kind="keys")], None, 0) == files[2:]


@given(st.lists(st.sampled_from([1, 1, 1, 50, 3000, 200_000, FULL]), min_size=1, max_size=8))
def test_compaction_keeps_few_files_in_order_and_rewrites_little(sizes):
    state, rewritten = ControlState(), 0
    for n in range(300):
        state = fold(state, archived(file(f"f{n}", n, n + 1, sizes[n % len(sizes)])))
        while run := next(mergeable(state.files, DAY), None):
            merged = file(f"m{rewritten}", run[0].start, run[-1].end, sum(f.rows for f in run))
            state = fold(state, Compacted([f.file.path for f in run], [merged]))
            rewritten += merged.rows
    rows = sum(sizes[n % len(sizes)] for n in range(300))
    assert sum(f.rows for f in state.files) == rows
    assert [f.start for f in state.files] == [0] + [f.end for f in state.files[:-1]]
    assert len(state.files) <= 2 * rows // FULL + 3 * FAN_IN
    assert rewritten <= 10 * rows


def command(action, generation=None, n=0):
    return Command(f"{action}{generation}{n}", action, 0, 0, generation)


def held(number):
    return replace(built(number), held="worse")


@pytest.mark.parametrize(
    ("records", "serves"),
    [
        ([held(4)], 3),
        ([held(4), built(5)], 5),
        ([held(4), command("pin", 4), command("unpin")], 4),
        ([command("pin", 1), built(4)], 1),
        ([command("pin", 1), built(4), command("unpin")], 4),
        ([command("pin", 9)], 3),
        ([command("rollback"), command("rollback")], 2),  # one command, delivered twice
        ([command("rollback"), command("rollback", n=1), command("rollback", n=2)], 1),
        ([command("rollback", 1), built(4)], 4),
        ([command("rollback"), built(4), command("rollback", n=1)], 2),
        ([command("pin", 3), command("rollback"), built(4)], 2),
        ([command("rollback", 1), command("rollback", 2)], 2),
        ([command("rollback", 1), Retired([1, 2])], 1),
    ],
)
def test_which_generation_serves(records, serves):
    assert lineup.wanted(state_of(*map(built, (1, 2, 3)), *records)).number == serves


def test_the_first_inference_holds_until_a_reset():
    state = state_of(Inferred("a", 0), Inferred("b", 0))
    assert state.inferred == "a"
    later = [command("reset"), Inferred("stale", 0), Inferred("c", 1)]
    assert reduce(fold, later, state).inferred == "c"


def test_a_build_is_due_when_the_search_changes_and_not_because_a_candidate_won():
    given = {"app": "tests.mean_app:Mean", "selection": {"vary": {"shift": [1, 2]}}}
    given["words"] = [f"word{n}" for n in range(200)]  # a set has no order
    settings = ModelSettings(**given)
    asked = generations.asked(create_app("m", settings), settings.selection)
    winner = replace(built(1, 5).generation, settings='{"shift": 2}', asked=asked)
    state = state_of(archived(file("a", 0, 5)), Built(winner, None, 5, 0, 0))

    def due(**changed):
        settings = ModelSettings(**given | changed)
        return is_due(state, settings, create_app("m", settings), 1000)

    assert [due(), due(label="takes effect without a build")] == [False, False]
    assert due(spare=1) and due(selection={})
    words = ModelSettings(app="wordcount")
    assert is_due(state, words, create_app("m", words), 1000)


def test_a_rolled_back_generation_serves_only_if_all_others_are_damaged():
    state = state_of(built(1), built(2), held(3), command("rollback"))
    assert [lineup.wanted(state, damaged).number for damaged in ([3], [1])] == [1, 2]
    assert lineup.wanted(state, [1, 2]) is None


def test_a_generation_ages_from_when_the_next_was_built():
    late = replace(built(2).generation, time=30 * DAY)
    state = state_of(built(1), Built(late, None, 0, 0, 0))
    assert [outdated(state, SETTINGS, days * DAY) for days in (31, 38)] == [[], [1]]


def test_the_first_start_on_a_followed_topic_holds():
    assert state_of(Started({"a": 5, "b": 0}), Started({"a": 9, "c": 1})).sources == {
        "a": 5,
        "b": 0,
    }


def test_a_build_from_before_an_erasure_cannot_land_after_it():
    state = state_of(built(1, 5), command("pin", 1), Erased(7), built(2, 6))
    assert (state.generations, state.pinned) == ([], None)
    again = replace(built(2, 5).generation, erased=7)
    assert fold(state, Built(again, None, 7, 0, 0)).generations == [again]
