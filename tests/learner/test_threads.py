import pytest
import torch

from rbi.launch.local import learner_options
from rbi.launch.prepare import create_run, load_settings
from rbi.learner.threads import ExtraThreads
from tests.support.learning import learn_until, learner_on
from tests.support.rig import HandPlayer


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)  # A job that ran in this process has taken the machine's cores.
    yield
    torch.set_num_threads(1)


def threads_of_updates(learner):
    """A list that grows with each update."""
    threads = []
    trainer = learner.training.rank.trainer
    update = trainer.update
    trainer.update = lambda *arguments: threads.append(torch.get_num_threads()) or update(*arguments)
    return threads


class Machine:
    """Updates that take the given seconds with one thread and with more, on a clock of their own."""

    def __init__(self):
        self.now = 0.0
        self._extra = ExtraThreads(lambda: self.now)

    def update(self, count, *, alone, together, idle_cores=1):
        threads = []
        for _ in range(count):
            with self._extra.for_update(idle_cores):
                threads.append(torch.get_num_threads())
                self.now += alone if threads[-1] == 1 else together
        return threads


def test_idle_cores_are_taken_once_an_update_has_been_timed_and_are_given_back_at_once():
    machine = Machine()
    assert machine.update(5, alone=0.05, together=0.03, idle_cores=2) == [1, 1, 3, 3, 3]
    assert machine.update(2, alone=0.05, together=0.03, idle_cores=0) == [1, 1]


def test_threads_that_slow_updates_down_cost_about_a_hundredth_and_are_taken_again_once_they_help():
    machine = Machine()
    machine.update(5000, alone=0.05, together=0.2)
    assert 250 < machine.now < 250 * 1.012
    assert machine.update(500, alone=0.05, together=0.03)[-100:] == [2] * 100


def test_a_long_time_of_gain_does_not_pay_for_a_long_time_of_loss():
    machine = Machine()
    machine.update(5000, alone=0.05, together=0.03)
    assert machine.update(20, alone=0.05, together=0.2).count(2) == 7  # A second, at 0.155 s each.


def test_one_suspended_update_does_not_lose_the_cores():
    machine = Machine()
    machine.update(100, alone=0.05, together=0.03)
    machine.update(1, alone=3600, together=3600)
    assert machine.update(20, alone=0.05, together=0.03) == [2] * 20


@pytest.mark.parametrize(
    ("override", "cores", "options"),
    [
        ("players=1", 2, "--threads=1 --player-cores=1"),
        ("players=1", 1, "--threads=1 --player-cores=0"),
        ("players=3", 8, "--threads=5 --player-cores=3"),
        ("players=16", 4, "--threads=1 --player-cores=3"),
        ("learner.threads=1", 8, ""),
    ],
)
def test_train_offers_the_players_cores_unless_the_learners_threads_are_set(override, cores, options):
    assert learner_options(load_settings("apex-pong", [override]), cores) == options.split()


@pytest.mark.parametrize(
    ("shards", "override", "most"),
    [
        (5, "replay.samples_per_step=8", 3),
        (1, "replay.samples_per_step=8", 1),  # The player may play another.
        (5, "replay.samples_per_step=null", 1),
        (5, "eval.every_steps=1", 2),  # The evaluator has work.
    ],
)
def test_the_learner_takes_only_the_cores_of_players_that_must_wait(tmp_path, shards, override, most):
    small = ["replay.min_steps=0", "player.shard_steps=64", "batch_size=8", "learner.device=cpu"]
    settings = load_settings("apex-cartpole", [*small, "player.envs=2", "eval.cpu_share=1", override])
    run = create_run(tmp_path / "run", settings)
    HandPlayer(run, settings).publish(shards)
    with learner_on(run, settings) as learner:
        learner.host.player_cores = 2
        learn_until(learner, 2)
        learner.poll()
        threads = threads_of_updates(learner)
        learn_until(learner, 5)
    assert max(threads) == most


@pytest.mark.parametrize(("waits", "most"), [(False, 3), (True, 1)])
def test_ppo_takes_no_core_from_a_player_that_it_must_wait_for(tmp_path, waits, most):
    whole_segments = "env.id=Acrobot-v1"
    settings = load_settings("ppo-cartpole", [whole_segments, "epochs=1", "max_lag=99", "learner.device=cpu"])
    run = create_run(tmp_path / "run", settings)
    player = HandPlayer(run, settings)
    with learner_on(run, settings) as learner:
        learner.host.player_cores = 2
        threads = threads_of_updates(learner)
        for _ in range(6):
            if waits:
                learner.poll()
                learner.publisher.flush()
                learner.step()
            while not learner.training.can_update:
                player.publish()
                learner.poll()
            told = learner._lease.progress
            assert told.env_steps < told.allowance  # So it is not waiting as the update begins.
            learner.update()
            learner.poll()
            if not waits:
                player.publish((told.allowance - told.env_steps) // settings.player.shard_steps + 1)
                learner.poll()
    assert len(threads) == 6 and max(threads) == most


@pytest.mark.parametrize(("unplayed", "most"), [(0, 3), (1, 1)])
def test_a_player_that_plays_its_allowance_within_each_update_lends_its_core(tmp_path, unplayed, most):
    shard_an_update = ["player.shard_steps=64", "batch_size=64", "replay.samples_per_step=1"]
    settings = load_settings(
        "apex-cartpole", [*shard_an_update, "replay.min_steps=128", "learner.device=cpu"]
    )
    run = create_run(tmp_path / "run", settings)
    (player := HandPlayer(run, settings)).publish(3)
    with learner_on(run, settings) as learner:
        learner.host.player_cores = 2
        threads = threads_of_updates(learner)
        for _ in range(5):
            learner.poll()
            told = learner._lease.progress
            assert told.env_steps < told.allowance  # So it is not waiting as the update begins.
            learner.update()
            if shards := (told.allowance - told.env_steps) // 64 - unplayed:
                player.publish(shards)
    assert len(threads) == 5 and max(threads) == most
