import json

import numpy as np
import pytest

from rbi import UsageError, open_run
from rbi.launch.prepare import create_run, load_settings, stored_settings
from rbi.store.progress import read_progress
from rbi.store.run import Run
from tests.support.envs import PLAYED, observation_of, read_code
from tests.support.learning import learn_until, learner_on
from tests.support.processes import folder_content, rbi, rbi_json
from tests.support.rig import HandPlayer
from tests.support.stored import FRAMES, SMALL, stored_run

QUIET = ["stop.score=null", "eval.cpu_share=0", "store.poll_seconds=0.001"]


def source(folder, *overrides, agent="r2d2", **options):
    return stored_run(
        folder, f"{agent}-cartpole", *FRAMES, *SMALL, "store.strip_frames=9", *overrides, **options
    )


def student(folder, sources, *overrides, agent="apex"):
    runs = f"offline.runs={[str(run.path) for run in sources]}"
    settings = load_settings(f"{agent}-cartpole", [*FRAMES, *SMALL, *QUIET, runs, *overrides])
    return create_run(folder, settings), settings


def watch_steps(learner):
    """Collects the (seed, step) of all that is trained on, and checks it against what was played."""
    rank, seen = learner.training.rank, set()
    load, first = rank.loader.next, rank.agent.spaces.frame_stack - 1 + rank.agent.window.burn_in

    def watched(exponent):
        if loaded := load(exponent):
            batch, at = loaded[1], rank.agent.window.burn_in
            for b, (seed, step) in enumerate(map(read_code, batch.observations[first].numpy())):
                assert (batch.fields["action"][at, b], batch.fields["reward"][at, b]) == PLAYED[seed][step][
                    :2
                ]
                np.testing.assert_array_equal(
                    batch.observations[first + 1, b], observation_of(seed, step + 1, (6, 7, 1))
                )
                seen.add((seed, step))
        return loaded

    rank.loader.next = watched
    return seen


def steps_of(*runs):
    return {
        (e.seed, t)
        for run in runs
        for e in open_run(run.path).episodes(unfinished=True)
        for t in range(len(e))
    }


@pytest.mark.parametrize("replay_steps", [5000, 280], ids=["it fits", "it goes round"])
def test_another_agent_trains_on_every_step_of_two_runs_and_changes_neither(tmp_path, replay_steps):
    sources = [
        source(tmp_path / "a", shards=6),
        source(tmp_path / "b", "seed=1", "player.shard_steps=60", agent="ppo", shards=3),
    ]
    before = [folder_content(run.path) for run in sources]
    run, settings = student(
        tmp_path / "new",
        sources,
        f"replay.steps={replay_steps}",
        "replay.min_steps=0",
        "replay.priority_exponent=0",
    )
    with learner_on(run, settings) as learner:
        seen = watch_steps(learner)
        learn_until(learner, 200)

    assert seen == steps_of(*sources) and len(seen) == 360
    assert [folder_content(run.path) for run in sources] == before and read_progress(run).env_steps == 0


def test_a_resumed_learner_has_the_stored_data_with_its_priorities(tmp_path):
    run, settings = student(tmp_path / "new", [source(tmp_path / "a", agent="apex")], agent="r2d2")
    with learner_on(run, settings) as first:
        assert set(np.concatenate(list(first.training.replay.export_weights().values()))) == {0, 1}
        learn_until(first, 10)
        first.training.save()
    with learner_on(run, settings) as second:
        np.testing.assert_equal(
            second.training.replay.export_weights(), first.training.replay.export_weights()
        )
        learn_until(second, 12)


def test_a_warm_start_counts_as_the_warm_up_and_players_then_set_the_pace(tmp_path):
    old = source(tmp_path / "a")
    paced = [
        "offline.updates=5",
        "replay.min_steps=200",
        "replay.samples_per_step=8",
        "batch_size=48",
        "seed=9",
    ]
    run, settings = student(tmp_path / "new", [old], *paced)
    with learner_on(run, settings) as learner:
        seen = watch_steps(learner)
        for published, updates in ((0, 5 + 1), (2, 5 + 1 + 60 * 8 // 48)):
            if published:
                HandPlayer(run, settings).publish(published, then_abandon=True)
            learn_until(learner, updates)
            for _ in range(20):
                learner.step()
            assert learner.training.updates == updates
    assert seen & steps_of(old) and seen & steps_of(run) and read_progress(run).env_steps == 60


def test_what_does_not_suit_is_named_before_anything_is_written(tmp_path):
    old = source(tmp_path / "a")
    for agent, overrides, cause in (
        ("rbi", [], "trains on the field 'policy', which .* \\(r2d2\\) did not store"),
        ("apex", ["stop.env_steps=9"], "stop.env_steps is never reached"),
        ("ppo", [], "ppo is on-policy"),
        ("apex", ["env.kwargs.shape=[7, 7, 1]"], "has the observation_shape \\(6, 7, 1\\)"),
        ("apex", [f"offline.runs={tmp_path}/nowhere"], "nowhere is not a run"),
    ):
        with pytest.raises(UsageError, match=cause):
            student(tmp_path / "new", [old], *overrides, agent=agent)
    assert not (tmp_path / "new").exists()
    assert "needs a folder of its own" in rbi("learn", old.path, "--data", old.path, code=2).stderr


def test_rbi_learns_from_the_policies_that_ppo_stored(tmp_path):
    run, settings = student(tmp_path / "new", [source(tmp_path / "a", agent="ppo")], agent="rbi")
    with learner_on(run, settings) as learner:
        policy = learner.training.rank.loader.next(0)[1].fields["policy"]
        learn_until(learner, 3)
    np.testing.assert_allclose(policy.sum(-1), 1, atol=2e-3)


def test_the_commands_train_with_no_players_and_then_go_on_with_them(tmp_path):
    old = stored_run(tmp_path / "old", "r2d2-cartpole", *SMALL)
    rbi("init", "apex-cartpole", "--run", tmp_path / "new", *QUIET, "stop.updates=30")
    assert (
        "#SBATCH --array"
        not in rbi("submit", "--run", "new", "--data", "old", "--dry-run", cwd=tmp_path).stdout
    )
    rbi("learn", "new", "--data", "old", cwd=tmp_path)
    status = rbi_json("status", tmp_path / "new")
    assert (status["updates"], status["env_steps"], status["players"]) == (30, 0, [])
    assert stored_settings(Run.open(tmp_path / "new")).offline.runs == (str(old.path),)

    rbi(
        "train",
        "apex-cartpole",
        "--run",
        tmp_path / "new",
        "--warm-start",
        old.path,
        *QUIET,
        "stop.updates=40",
    )
    assert rbi_json("status", tmp_path / "new")["env_steps"] > 0


def test_shards_that_were_published_early_still_fill_the_replay(tmp_path):
    data = source(tmp_path / "data", shards=20)
    manifest = json.loads((data.path / "run.json").read_text())
    manifest["config"]["player"]["shard_steps"] = 120  # As if each had been cut short by its age.
    (data.path / "run.json").write_text(json.dumps(manifest))
    run, settings = student(tmp_path / "run", [data], "replay.steps=400", "replay.min_steps=0")
    with learner_on(run, settings) as learner:
        assert learner.training.replay.rows > 350


def steps_in(episodes):
    return {(e.seed, t) for e in episodes for t in range(len(e))}


def best_half(run):
    ranked = sorted(open_run(run.path).episodes(), key=lambda e: (-e.score, e.id))
    return ranked[: (len(ranked) + 1) // 2]


@pytest.mark.parametrize("replay_steps", [5000, 140], ids=["it fits", "it goes round"])
def test_only_the_chosen_episodes_are_trained_on_also_after_a_resume(tmp_path, replay_steps):
    sources = [source(tmp_path / "a", shards=7), source(tmp_path / "b", "seed=1", shards=3, players=2)]
    sizes = [f"replay.steps={replay_steps}", "replay.min_steps=0", "replay.priority_exponent=0"]
    run, settings = student(tmp_path / "new", sources, *sizes, "offline.episodes.best=0.5")
    chosen = steps_in(best_half(sources[0]) + best_half(sources[1]))
    assert 140 < len(chosen) < len(steps_of(*sources))

    for updates in (100, 200):
        with learner_on(run, settings) as learner:
            seen = watch_steps(learner)
            learn_until(learner, updates)
            learner.training.save()
        assert seen == chosen


def test_another_choice_on_resuming_fills_the_replay_afresh(tmp_path):
    old = source(tmp_path / "a", shards=4)
    run, _ = student(tmp_path / "new", [old], "replay.priority_exponent=0", "offline.episodes.best=0.5")
    poor = [e for e in open_run(old.path).episodes() if e.score < best_half(old)[-1].score]
    for updates, words, steps in (
        (30, [], steps_in(best_half(old))),
        (
            60,
            ["offline.episodes.best=null", f"offline.episodes.max_score={max(e.score for e in poor)}"],
            steps_in(poor),
        ),
        (90, ["offline.episodes=null"], steps_of(old)),
    ):
        with learner_on(run, stored_settings(run, words)) as learner:
            seen = watch_steps(learner)
            learn_until(learner, updates)
            learner.training.save()
        assert seen == steps


def test_a_choice_that_is_wrong_or_empty_is_named(tmp_path):
    old = source(tmp_path / "a", shards=2)
    for words, cause in (
        ("bets=0.1", "Unknown key 'bets'. Did you mean 'best'"),
        ("best=10", "best is a share"),
        ("min_score=high", "min_score = 'high'"),
        ("min_score=1e9", "chooses none of"),
        ("kind=evaluation", "only training episodes"),
        ("info.success=1", "it stores no info"),
    ):
        with pytest.raises(UsageError, match=f"offline.episodes.*{cause}"):
            student(tmp_path / "new", [old], f"offline.episodes.{words}")
    with pytest.raises(UsageError, match="needs --data"):
        student(tmp_path / "new", [], "offline.episodes.best=0.1")
