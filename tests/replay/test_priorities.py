import collections
import os
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rbi.replay.replay import Draw
from rbi.replay.sum_tree import SumTree
from rbi.store import files
from tests.support.envs import read_code
from tests.support.rig import Rig
from tests.support.scripted import first_priority, scripted_settings
from tests.support.windows import assert_matches_play, window_starts

ALPHA = 0.7


def make_rig(folder, workers=0):
    overrides = [f"replay.priority_exponent={ALPHA}", "replay.steps=120", "batch_size=200"]
    return Rig(folder, scripted_settings(*overrides, f"learner.workers={workers}"))


def codes_of(rig, starts):
    return [read_code(code) for code in rig.replay.storage.get("observation", starts)]


def assert_frequencies_match(rig, updated):
    """`updated` holds the priorities that the learner gave. The others are the players'."""
    for _ in range(6):  # Batches that were on order before the change.
        rig.next()
    counts = collections.Counter(code for _ in range(40) for code in window_starts(rig, rig.batch()))
    present = codes_of(rig, rig.starts())
    assert set(counts) <= set(present)
    weights = np.array([updated.get(code) or first_priority(*code) for code in present]) ** ALPHA
    expected = weights / weights.sum() * counts.total()
    assert stats.chisquare([counts[code] for code in present], expected).pvalue > 1e-5
    assert_matches_play(rig, rig.batch())


@pytest.mark.parametrize("workers", [0, 2])
def test_frequencies_match_priorities_after_updates_eviction_and_a_killed_worker(tmp_path, workers, caplog):
    with make_rig(tmp_path, workers) as rig:
        rig.play(4)
        assert_frequencies_match(rig, {})
        assert len(rig.loader.workers) == workers

        starts = rig.starts()[::2]
        priorities = np.linspace(0.5, 30, len(starts))
        updated = dict(zip(codes_of(rig, starts), priorities, strict=True))
        rig.replay.update_priorities(starts, priorities)
        assert_frequencies_match(rig, updated)

        rig.play(3)
        assert 0 < len(set(codes_of(rig, rig.starts())) & set(updated)) < len(updated)
        assert_frequencies_match(rig, updated)

        if workers:
            os.kill(rig.loader.workers[0].pid, signal.SIGKILL)
            rig.play(1)
            assert_frequencies_match(rig, updated)
            assert "restarting them" in caplog.text
            assert [worker.is_alive() for worker in rig.loader.workers] == [True, True]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_shard_is_read_from_the_folder_once(tmp_path, workers, monkeypatch):
    reads, read = [], files.read_if_present

    def read_then_remove(path, limit=files.MAX_FILE_BYTES, **_):
        """A second read, by any process and any means, would find nothing."""
        data = read(path, limit)
        if data and path.suffix == ".npz":
            reads.append(path.name)
            path.unlink()
        return data

    monkeypatch.setattr(files, "read_if_present", read_then_remove)
    config = scripted_settings("env.kwargs.shape=[6, 7, 1]", f"learner.workers={workers}")
    with Rig(tmp_path, config) as rig:
        for _ in range(6):
            rig.play()
            for _ in range(6):
                assert_matches_play(rig, rig.batch())
    assert reads == [f"{number}.npz" for number in range(6)]


def test_a_late_update_never_lands_on_the_data_that_replaced_its_window(tmp_path):
    rig = make_rig(tmp_path)
    rig.play(4)
    late = rig.starts()
    rig.play(40)
    for _ in range(10):  # Until the ring has come round to every old place.
        rig.play(2)
        rows = range(rig.replay.oldest, rig.replay.storage.end)
        before = rig.replay.sampling_weights(rows)
        rig.replay.update_priorities(late, np.full(len(late), 99.0))
        np.testing.assert_array_equal(rig.replay.sampling_weights(rows), before)


def test_a_priority_of_zero_is_floored_and_stays_in_the_replay(tmp_path):
    rig = make_rig(tmp_path)
    rig.play(2)
    first = int(rig.starts()[0])
    rig.replay.update_priorities(np.array([first]), np.zeros(1))
    assert rig.replay.sampling_weights(range(first, first + 1)) == pytest.approx(1e-6**ALPHA)


def test_importance_weights_are_relative_to_the_batchs_largest():
    draw = Draw(np.arange(3), np.array([0.01, 0.04, 0.16]))
    assert draw.importance_weights(0.5).tolist() == [1, 0.5, 0.25]


def test_a_batch_carries_the_importance_weights_of_its_own_windows(tmp_path):
    with make_rig(tmp_path, workers=2) as rig:
        rig.play(4)
        for _ in range(6):
            _, batch = rig.next(importance_exponent=0.5)
            priorities = np.array([first_priority(*code) for code in window_starts(rig, batch)])
            np.testing.assert_allclose(batch.weights, (priorities / priorities.min()) ** -(ALPHA * 0.5), 1e-5)


@given(st.integers(1, 3000), st.lists(st.tuples(st.integers(0, 2999), st.sampled_from([0, 1e-9, 1, 1e12]))))
def test_the_sum_tree_keeps_an_exact_total_and_never_draws_a_zero(size, changes):
    tree, values = SumTree(size), np.zeros(size)
    for position, value in changes:
        tree.set(np.array([position % size]), value)
        values[position % size] = value
    assert tree.total == pytest.approx(values.sum(), rel=1e-12, abs=0)
    if values.any():
        assert values[tree.sample(50, np.random.default_rng(0))].all()
