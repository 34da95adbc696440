"""The line that `rbi train` and `rbi sweep` log."""

import pytest

from rbi.launch.prepare import stored_settings
from rbi.store.progress import Progress, read_progress
from tests.support.learning import learner_on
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
