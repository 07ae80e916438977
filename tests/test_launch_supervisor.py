import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gemsbok.errors import GemsbokError, Unavailable
from gemsbok.launch.supervisor import Child, Supervisor

# Leaves an orphan in a process group of its own, as Ray does with its workers.
FAMILY = """
import os, sys, time
if os.fork() == 0:
    if os.fork() == 0:
        os.setpgid(0, 0)
        open(sys.argv[1], "w").write(str(os.getpid()))
        time.sleep(300)
    os._exit(0)
time.sleep(300)
"""


def eventually(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def written(path):
    return eventually(lambda: path.exists() and path.read_text())


def sleeper(name, **options):
    return Child(name, ("sleep", "300"), **options)


def test_a_killed_child_restarts_after_its_remains_are_ended(tmp_path):
    changes = []
    with Supervisor(changes.append) as supervisor:
        supervisor.start(Child("a", (sys.executable, "-c", FAMILY, str(tmp_path / "orphan"))))
        first, orphan = supervisor.pid("a"), int(written(tmp_path / "orphan"))
        os.kill(first, signal.SIGKILL)
        eventually(lambda: supervisor.pid("a") != first)
        assert not alive(orphan)
        second = supervisor.pid("a")
    assert changes == [{"a": first}, {}, {"a": second}, {}]
    assert not alive(second)
    assert not supervisor.scratch.exists()


def test_a_child_stays_down_until_it_is_released():
    with Supervisor() as supervisor:
        supervisor.start(sleeper("a"))
        first = supervisor.pid("a")
        with supervisor.down("a"):
            time.sleep(0.3)
            assert not alive(first)
            with pytest.raises(Unavailable):
                supervisor.pid("a")
        assert alive(supervisor.pid("a"))


def test_a_follower_restarts_with_its_leader_and_the_others_do_not():
    with Supervisor() as supervisor:
        for child in (sleeper("leader"), sleeper("follower", follows="leader"), sleeper("other")):
            supervisor.start(child)
        before = supervisor.pids()
        os.kill(before["leader"], signal.SIGKILL)
        eventually(lambda: supervisor.pid("follower") != before["follower"])
        assert supervisor.pid("other") == before["other"]


def test_children_drain_in_reverse_order_and_a_deaf_one_is_killed(tmp_path):
    polite = "trap 'sleep 0.1; echo $0 >> order; exit' TERM; echo up > $0; sleep 300 & wait"
    deaf = "trap '' TERM; echo up > $0; sleep 300"
    with Supervisor() as supervisor:
        for name, script, grace in (("a", polite, 30), ("b", deaf, 0.1), ("c", polite, 30)):
            supervisor.start(Child(name, ("sh", "-c", script, name), cwd=tmp_path, grace=grace))
            written(tmp_path / name)
        pids = supervisor.pids()
    assert (tmp_path / "order").read_text().split() == ["c", "a"]
    assert not any(map(alive, pids.values()))


def test_a_child_that_keeps_dying_is_reported_with_its_log(tmp_path):
    with Supervisor() as supervisor:
        supervisor.start(Child("a", ("sh", "-c", "echo no luck; exit 3"), log=tmp_path / "a.log"))
        with pytest.raises(GemsbokError, match=r"(?s)a cannot start: it exited with 3.*no luck"):
            supervisor.wait_until(lambda: False, "a")


@pytest.mark.parametrize("guard_killed_before", [False, True])
def test_nothing_outlives_a_killed_supervisor(tmp_path, guard_killed_before):
    script = """
import sys, time
from gemsbok.launch.supervisor import Child, Supervisor
with Supervisor() as supervisor:
    supervisor.start(Child("a", (sys.executable, "-c", *sys.argv[1:])))
    print(supervisor.scratch, flush=True)
    time.sleep(300)
"""
    command = (sys.executable, "-c", script, FAMILY, tmp_path / "orphan")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as owner:

        def guards():
            children = psutil.Process(owner.pid).children()
            return {c.pid for c in children if alive(c.pid) and scratch in c.cmdline()}

        try:
            scratch = owner.stdout.readline().strip()
            pids = [int(written(tmp_path / "orphan"))]
            [guard] = eventually(guards)
            if guard_killed_before:
                time.sleep(0.5)  # so that what it was told is lost with it
                os.kill(guard, signal.SIGKILL)
                eventually(lambda: not alive(guard))
                eventually(guards)
            pids += [child.pid for child in psutil.Process(owner.pid).children()]
        finally:
            owner.kill()
    eventually(lambda: not any(map(alive, pids)))
    assert not Path(scratch).exists()
