import multiprocessing
import time

import pytest

from rbi.inspect.status import read_status
from rbi.launch.prepare import create_run
from tests.support.learning import learner_on
from tests.support.scripted import play_for_ever, scripted_settings

RATIO = 4
STALL_SECONDS = 60


# Players may lead by three shards each, and by more while the killed ones still count as live.
# The steps are enough for that lead to be under a tenth of them at the first check.
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("players", "steps", "update_seconds"),
    [
        pytest.param(1, 6000, 0, id="1, fast learner"),
        pytest.param(1, 6000, 0.03, id="1, slow learner"),
        pytest.param(16, 28_000, 0, id="16, fast learner"),
        pytest.param(64, 108_000, 0, id="64, fast learner", marks=pytest.mark.long),
        pytest.param(64, 108_000, 0.03, id="64, slow learner", marks=pytest.mark.long),
    ],
)
def test_the_run_never_stalls_and_holds_its_samples_per_step(tmp_path, players, steps, update_seconds):
    shards_larger_than_the_warm_up = ["player.shard_steps=40", "replay.min_steps=10", "player.envs=4"]
    settings = scripted_settings(
        *shards_larger_than_the_warm_up,
        f"replay.samples_per_step={RATIO}",
        f"batch_size={32 if players == 1 else 128}",
        f"update_seconds={update_seconds}",
        f"store.poll_seconds={0.01 if players == 1 else 0.2}",
        "store.lost_seconds=8",
        "player.reload_steps=100",
    )
    run = create_run(tmp_path / "run", settings)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.scripted"])
    processes = []

    def join(count):
        for _ in range(count):
            seat = (len(processes) % players, players)
            processes.append(context.Process(target=play_for_ever, args=(run.path, settings, *seat)))
            processes[-1].start()

    def learn_to(share):
        while (seen := learner.training.env_steps) < share * steps:
            deadline = time.monotonic() + STALL_SECONDS
            while learner.training.env_steps == seen:
                assert time.monotonic() < deadline, read_status(run)
                learner.step()

    try:
        join(players - players // 4)
        with learner_on(run, settings) as learner:
            learn_to(0.2)
            for process in processes[::3]:
                process.kill()
                process.join()
            join(players - sum(process.is_alive() for process in processes))
            for share in (0.85, 0.9, 0.95, 1):
                learn_to(share)
                published = read_status(run).env_steps
                assert learner.training.update_counts.samples / published == pytest.approx(RATIO, rel=0.1)
    finally:
        for process in processes:
            process.kill()
            process.join()
