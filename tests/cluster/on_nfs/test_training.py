"""The real jobs, on two hosts."""

import os
import subprocess
import time
from pathlib import Path

from rbi.store.progress import read_progress
from rbi.store.run import Run
from tests.support.accounts import Published
from tests.support.processes import COMMAND, wait_for

SHARED = Path(os.environ["NFS_SHARED"]) / "run"


def start(client, *arguments):
    return subprocess.Popen([f"on-{client}", *COMMAND, *map(str, arguments)])


def test_training_goes_on_through_a_cut_cable_and_a_learner_that_moves_to_another_host():
    settings = ["replay.min_steps=300", "stop.score=null", "eval.cpu_share=0", "store.poll_seconds=0.5"]
    assert start("a", "init", "r2d2-cartpole", "--run", SHARED, *settings).wait() == 0
    run = Run.open(Path(os.environ["NFS_EXPORT"]) / "run")
    published = Published(run)

    def learn_on():
        updates = read_progress(run).updates
        wait_for(lambda: time.sleep(1) or read_progress(run).updates > updates + 60, 400)
        published.note()

    learner, players = start("a", "learn", SHARED), [start(client, "play", SHARED) for client in "ab"]
    learn_on()
    subprocess.run(["nfs-link", "b", "down"], check=True)
    time.sleep(20)
    subprocess.run(["nfs-link", "b", "up"], check=True)
    learn_on()
    learner.kill()
    learner = start("b", "learn", SHARED)
    learn_on()
    assert start("a", "stop", SHARED).wait() == 0

    assert [job.wait(200) for job in (learner, *players)] == [0, 0, 0]
    published.assert_nothing_is_lost()
    assert all(read_progress(run).cursors[player] > 1 for player in (0, 1))
