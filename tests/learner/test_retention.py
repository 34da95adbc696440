import numpy as np

from rbi.inspect.episodes import training_episodes
from rbi.inspect.verify import verify
from rbi.launch.prepare import create_run
from rbi.store.shard_file import read_shard
from tests.support.envs import PLAYED, observation_of
from tests.support.learning import learner_on, read_all
from tests.support.rig import HandPlayer
from tests.support.scripted import scripted_settings

BUDGET = 100_000


def train(folder, *overrides):
    """Returns the run, its settings, and the most bytes of shards that it ever held."""
    PLAYED.clear()
    settings = scripted_settings("env.kwargs.shape=[6, 7, 1]", "store.keep_episodes=2", *overrides)
    run = create_run(folder / "run", settings)
    player, most = HandPlayer(run, settings), 0
    with learner_on(run, settings) as learner:
        for shards in range(1, 81):
            player.publish()
            read_all(learner, 20 * shards)
            most = max(most, sum(path.stat().st_size for path in run.trajectories.rglob("*.npz")))
    return run, settings, most


def test_by_default_every_shard_is_kept(tmp_path):
    run, _, most = train(tmp_path, "replay.steps=100")
    assert most > 2 * BUDGET
    assert verify(run).steps == 1600


def test_a_budget_is_kept_with_the_best_episodes_and_what_checkpoints_need(tmp_path, caplog):
    run, settings, most = train(tmp_path, f"store.disk_budget_gb={BUDGET / 1e9}")

    assert 0.9 * BUDGET < most <= BUDGET
    assert verify(run).ok

    finished = [
        played for played in PLAYED.values() if played and (played[-1].terminated or played[-1].truncated)
    ]
    best = sorted(sum(step.reward for step in played) for played in finished)[-2:]
    assert sorted(e.score for e in training_episodes(run) if e.whole and e.finished)[-2:] == best
    kept = read_shard(next(run.kept.iterdir()))
    seed = kept.meta.pieces[0].seed
    frames = [observation_of(seed, step, (6, 7, 1)) for step in range(len(PLAYED[seed]) + 1)]
    np.testing.assert_array_equal(kept.observations(), frames)

    max(run.checkpoints.iterdir(), key=lambda path: int(path.stem[2:])).write_bytes(b"damaged")
    with learner_on(run, settings) as learner:
        read_all(learner, 1600)
        assert learner.training.intake.ledger.env_steps == 1600
    assert "missing" not in caplog.text
