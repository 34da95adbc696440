import csv
import xml.etree.ElementTree as xml

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from rbi.launch.prepare import create_run, load_settings
from rbi.report import summary
from rbi.report.statistics import estimate, human_normalised
from rbi.report.study import read_study
from rbi.store.metrics import MetricsLog
from tests.support.processes import rbi
from tests.support.stored import SMALL, stored_run


def scored(folder, scores, *overrides, preset="apex-pong", every=100):
    run = create_run(folder, load_settings(preset, overrides))
    MetricsLog(run, "learner-1").append(
        {"env_steps": every * k, "eval/mean": s} for k, s in enumerate(scores, 1)
    )
    return run


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert estimate([[-100, 0, 1, 2, 3, 4, 5, 900]]).iqm == 2.5
    assert estimate([[7], [9]]) == (8, None, None)


def test_the_interval_is_that_of_scipys_bootstrap():
    scores = np.random.default_rng(1).normal(size=20)
    theirs = stats.bootstrap(
        [scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", random_state=0
    )
    assert estimate([scores])[1:] == pytest.approx(theirs.confidence_interval, abs=0.04)


def test_seeds_are_redrawn_within_each_game():
    assert estimate([[0, 0, 0], [1, 1, 1]]) == (0.5, 0.5, 0.5)


def test_human_normalised_scores():
    assert human_normalised("ALE/Pong-v5", 14.6) == 1 and human_normalised("ALE/Pong-v5", -20.7) == 0
    assert human_normalised("ALE/BankHeist-v5", (14.2 + 753.1) / 2) == pytest.approx(0.5)
    assert human_normalised("CartPole-v1", 500) is None


def test_a_restart_takes_its_stretch_of_the_curve_back_and_an_ended_run_keeps_its_score(tmp_path):
    first, second = scored(tmp_path / "a", [0, 99, 99], "seed=1"), scored(tmp_path / "b", [10, 20], "seed=2")
    MetricsLog(first, "learner-2").append({"env_steps": steps, "eval/mean": 2} for steps in (200, 300))
    points = summary.curves(read_study([first.path, second.path], "steps"))
    assert [(point.x, point.running, point.iqm) for point in points] == [
        (100, 2, 5),
        (200, 2, 11),
        (300, 1, 11),
    ]


def test_offline_runs_and_runs_with_one_more_setting_are_methods_of_their_own(tmp_path):
    data = [
        stored_run(tmp_path / f"teacher-{seed}", "apex-cartpole", *SMALL, shards=1).path for seed in (1, 2)
    ]
    differences = [
        "seed=1",
        "env.kwargs.sutton_barto_reward=true",
        *(f"offline.runs={path}" for path in data),
    ]
    runs = [
        scored(tmp_path / str(k), [1], each, preset="apex-cartpole") for k, each in enumerate(differences)
    ]
    study = read_study([run.path for run in runs], "steps")
    assert {method: len(by_env["CartPole-v1"]) for method, by_env in study.items()} == {
        "apex": 1,
        "apex env.kwargs.sutton_barto_reward=true": 1,
        "apex offline=teacher": 2,
    }


def test_runs_are_grouped_by_method_and_game_and_names_stay_text(tmp_path):
    runs = [
        scored(tmp_path / "=cmd()", [21, 14.6], "seed=1"),
        scored(tmp_path / "b", [0, -20.7], "seed=2", "stop.minutes=5"),
        scored(tmp_path / "c", [753.1], "env.id=BankHeist"),
        scored(tmp_path / "d", [3], "lr=0.5"),
        scored(tmp_path / "e", [9], "env.kwargs.render_mode=$\\frac<b>$", preset="r2d2-cartpole"),
        scored(tmp_path / "f", [8], "env.kwargs.render_mode=rgb_array", preset="r2d2-cartpole"),
        scored(tmp_path / "empty", []),
    ]
    done = rbi("report", *(run.path for run in runs), "--out", tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out/table.csv").read_text().splitlines()))

    assert [(row["method"].split("=")[0], row["env"], row["runs"]) for row in rows[:4]] == [
        ("apex lr", "ALE/Pong-v5", "2"),
        ("apex lr", "ALE/BankHeist-v5", "1"),
        ("apex lr", "2 Atari games", "3"),
        ("apex lr", "ALE/Pong-v5", "1"),
    ]
    assert [float(row["human_iqm"]) for row in rows[:3]] == pytest.approx([0.5, 1, 2 / 3])
    assert (float(rows[0]["low"]), float(rows[0]["high"]), rows[0]["folders"]) == (-20.7, 14.6, "'=cmd() b")
    assert "empty has no score yet" in done.stderr and "2 Atari games" in done.stdout
    assert xml.parse(tmp_path / "out/curves.svg").getroot().tag.endswith("svg")
    assert len(Image.open(tmp_path / "out/curves.png").getcolors(1 << 20)) > 50


def test_unequal_budgets_and_repeated_seeds_are_pointed_out(tmp_path, caplog):
    runs = [scored(tmp_path / str(k), [1] * 10, f"seed={k}").path for k in (1, 2)]
    read_study(runs, "steps")
    assert caplog.text == ""
    (row,) = summary.table(read_study([*runs, scored(tmp_path / "again", [1], "seed=2").path], "steps"))
    assert (row.min_env_steps, row.max_env_steps) == (100, 1000)
    assert (
        f"again has the seed of {runs[1]}" in caplog.text and "again is scored after 100 steps" in caplog.text
    )


def test_a_run_from_before_a_key_was_added_is_a_seed_like_the_others(tmp_path):
    old, new = (scored(tmp_path / str(seed), [1], f"seed={seed}") for seed in (1, 2))
    del old.manifest.config["exploration"]["hold"]
    old.manifest_file.write_bytes(old.manifest.encoded())
    assert list(read_study([old.path, new.path], "steps")) == ["apex"]
