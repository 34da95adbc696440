import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.envs import PLAYED, read_code
from tests.support.rig import HandPlayer, Rig
from tests.support.scripted import scripted_settings
from tests.support.windows import assert_matches_play, window_starts

IMAGE = "env.kwargs.shape=[6, 7, 1]"


@st.composite
def shapes(draw):
    length = draw(st.integers(1, 8))
    values = {
        "seed": draw(st.integers(0, 1000)),
        "burn_in": draw(st.integers(0, 7)),
        "length": length,
        "period": draw(st.integers(1, length)),
        "n_step": draw(st.integers(1, 4)),
        "env.frame_stack": draw(st.integers(1, 4)),
        "env.kwargs.shape": draw(st.sampled_from([[5], [6, 7, 1], [3, 4, 3], [2, 3, 4]])),
        "env.kwargs.longest": draw(st.sampled_from([1, 6, 40])),
        "player.envs": draw(st.integers(1, 3)),
        "player.shard_steps": draw(st.integers(1, 30)),
        "store.strip_frames": draw(st.integers(1, 9)),
        "replay.steps": draw(st.sampled_from([150, 5000])),
        "replay.compressed": draw(st.booleans()),
        "learner.workers": draw(st.sampled_from([0, 0, 2])),
    }
    return [f"{key}={value}" for key, value in values.items()]


@settings(max_examples=25)
@given(shapes())
def test_every_sampled_window_matches_what_was_played(overrides):
    config = scripted_settings(*overrides)
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), config) as rig:
        shards = -(-90 // max(config.player.shard_steps, config.player.envs))
        for round_number in range(3):
            rig.play(shards, then_abandon=round_number == 2)
            for _ in range(2):
                assert_matches_play(rig, rig.batch())


def starts_in(rig):
    return sorted(read_code(code) for code in rig.replay.storage.get("observation", rig.starts()))


def test_first_steps_last_steps_and_one_step_episodes_all_get_a_window(tmp_path):
    PLAYED.clear()
    rig = Rig(tmp_path, scripted_settings("env.kwargs.longest=7", "player.shard_steps=5"))
    rig.play(40, then_abandon=True)

    assert any(len(played) == 1 for played in PLAYED.values())
    assert starts_in(rig) == sorted((seed, s) for seed in PLAYED for s in range(0, len(PLAYED[seed]), 2))


LONG = ["env.kwargs.shortest=200", "env.kwargs.longest=200", "player.envs=1", "player.shard_steps=10"]


def test_a_window_waits_for_its_bootstrap_observation_and_not_for_the_episodes_end(tmp_path):
    rig = Rig(tmp_path, scripted_settings(*LONG))
    rig.play()  # Observations 0 to 9. A window from step s needs s + 4 + 2 - 1.
    assert [step for _, step in starts_in(rig)] == [0, 2, 4]


def test_a_lost_players_episode_trains_as_if_truncated(tmp_path):
    rig = Rig(tmp_path, scripted_settings(*LONG))
    rig.play()
    rig.replay.abandon(rig.player.writer.player)

    assert [step for _, step in starts_in(rig)] == [0, 2, 4, 6, 8]
    (seed, _), *_ = starts_in(rig)
    del PLAYED[seed][9:]  # The observation after the last action was never published.
    for _ in range(5):
        assert_matches_play(rig, rig.batch())


def test_a_window_leaves_with_the_oldest_shard_that_its_frame_stack_touches(tmp_path):
    rig = Rig(tmp_path, scripted_settings(*LONG, "replay.steps=30", "env.frame_stack=4"))
    rig.play(4)  # Steps 10 to 39 remain. A window reaches back 2 steps of burn-in and 3 frames.
    assert [step for _, step in starts_in(rig)] == list(range(16, 35, 2))


def test_episodes_of_several_players_are_not_mixed(tmp_path):
    rig = Rig(tmp_path, scripted_settings(IMAGE, "player.shard_steps=6", "batch_size=64"))
    other = HandPlayer(rig.run, rig.settings)
    for _ in range(10):
        other.publish()
        rig.play()
    assert_matches_play(rig, rig.batch())


def test_too_little_memory_shrinks_the_replay_and_says_so(tmp_path, caplog):
    config = scripted_settings("env.kwargs.shape=[4096]", "replay.steps=100000")
    rig = Rig(tmp_path, config, memory_limit=10 << 20)
    rig.play(40)

    assert "memory limits the replay" in caplog.text
    assert rig.replay.rows * 4096 * 4 < 10 << 20
    assert_matches_play(rig, rig.batch())


def test_windows_stay_right_when_the_frames_memory_is_reused(tmp_path):
    config = scripted_settings(IMAGE, "replay.steps=400", "player.shard_steps=100", "store.strip_frames=1")
    rig = Rig(tmp_path, config)
    while not rig.replay.storage.arena.overwritten_below:
        rig.play(5)
    for _ in range(10):
        rig.play()
        assert_matches_play(rig, rig.batch())


def test_monte_carlo_returns_are_known_once_the_episode_has_ended(tmp_path):
    rig = Rig(tmp_path, scripted_settings("gamma=0.5", "player.shard_steps=7", "batch_size=64"))
    rig.play(10, then_abandon=True)
    batch = rig.batch()
    for b, (seed, start) in enumerate(window_starts(rig, batch)):
        played = PLAYED[seed]
        finished = played[-1].terminated or played[-1].truncated
        expected = sum(step.reward / 2**k for k, step in enumerate(played[start:])) if finished else np.nan
        assert batch.returns[2, b].item() == pytest.approx(expected, abs=1e-5, nan_ok=True)
