"""The line that `rbi train` and `rbi sweep` log."""

import pytest

from rbi.cli import output, study
from rbi.launch.prepare import stored_settings
from rbi.machine.shutdown import Shutdown
from rbi.store.lease import Lease
from rbi.store.progress import Progress, read_progress
from tests.support.learning import learn_until, learner_on
from tests.support.stored import stored_run


@pytest.mark.parametrize(
    ("steps_per_second", "updates_per_second", "ending"),
    [(1200, 10, "  1,200 steps/s"), (0, 10, ""), (0, 0, "  waiting: evaluating the last weights")],
)
def test_the_line_gives_the_present_rate_or_else_why_nothing_moves(
    steps_per_second, updates_per_second, ending
):
    progress = Progress(
        state="waiting",
        reason="evaluating the last weights",
        env_steps=5000,
        updates=40,
        steps_per_second=steps_per_second,
        updates_per_second=updates_per_second,
        metrics={"loss": 0.5, "steps_per_second": 861},
    )
    assert progress.log_line == "steps 5,000  updates 40  loss 0.5" + ending


def test_a_learner_without_players_says_so_in_the_line(tmp_path):
    run = stored_run(tmp_path, "apex-cartpole", players=0)
    with learner_on(run, stored_settings(run)) as learner:
        learner.poll()
        learner._lease.flush()
        assert read_progress(run).log_line == "steps 0  updates 0  waiting: no player is running"


def test_a_learner_that_has_ended_its_training_gives_no_rate(tmp_path):
    short = ["replay.min_steps=0", "stop.updates=3", "batch_size=8", "eval.at_end=false"]
    run = stored_run(tmp_path, "apex-cartpole", *short)
    with learner_on(run, stored_settings(run)) as learner:
        learner.poll()
        learn_until(learner, 3)
        learner.poll()
        assert learner._lease.progress.updates_per_second > 0
        learner.finish(learner.step())
    progress = read_progress(run)
    assert (progress.updates, progress.steps_per_second, progress.updates_per_second) == (3, 0, 0)


def test_a_new_learner_does_not_show_the_rate_of_the_last(tmp_path):
    run = stored_run(tmp_path, "apex-cartpole", players=0)
    with Lease(run, 10, Shutdown()) as lease:
        lease.amend(env_steps=1000, updates=10, steps_per_second=100, updates_per_second=2)
    with Lease(run, 10, Shutdown()):
        assert read_progress(run).log_line == "steps 1,000  updates 10"


def test_a_sweep_logs_each_of_its_running_runs(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(output, "_LOG_SECONDS", 0)
    monkeypatch.setattr(study, "_REFRESH_SECONDS", 0)
    runs = [stored_run(tmp_path / name, "apex-cartpole", players=0) for name in "ab"]
    for run, steps in zip(runs, (100, 200), strict=True):
        with Lease(run, 10, Shutdown()) as lease:
            lease.amend(env_steps=steps)
    with caplog.at_level("INFO", "rbi"), output.live_text() as show:
        study._display(show, lambda: 5)([run.path for run in runs])
    assert [line.partition(": ")[2] for line in caplog.messages] == [
        "steps 100  updates 0",
        "steps 200  updates 0",
    ]
