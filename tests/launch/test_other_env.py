"""Pong's crop and winning score, where an override names another game."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rbi.config.bundled import PRESETS
from rbi.config.grid import combinations
from rbi.launch.prepare import create_run, load_settings, open_to_resume, settings_for
from rbi.launch.sweep import local
from rbi.launch.sweep.plan import plan
from rbi.notes import note_once
from rbi.store.study import Study
from tests.report.invented import compare, scored, sizes
from tests.support.stored import stored_run

ROOT = Path(__file__).parents[2]
PONGS = ((11, 5), 18)
AS_RELEASED = ["env.crop=[11,5]", "stop.score=18"]


@pytest.fixture(autouse=True)
def notes_come_again():
    note_once.cache_clear()


def own_values(settings):
    return settings.env.crop, settings.stop.score


@pytest.mark.parametrize(
    ("overrides", "values", "note"),
    [
        (
            ["env.id=breakout", "stop.minutes=5"],
            ((0, 0), None),
            "other games get env.crop=[0,0] and stop.score=null",
        ),
        (["env={id: Qbert}", "stop.score=900"], ((0, 0), 900), "other games get env.crop=[0,0]"),
        (["env.id=breakout", *AS_RELEASED], PONGS, None),
        (["env.id=pong"], PONGS, None),
    ],
)
def test_another_game_gets_neither_unless_they_are_given(caplog, overrides, values, note):
    assert own_values(load_settings("pong", overrides)) == values
    assert caplog.messages == [f"note: pong is written for ALE/Pong-v5, so {note}"] * bool(note)


def test_the_score_stays_where_nothing_else_would_end_the_run(caplog):
    assert own_values(load_settings("pong", ["env.id=breakout"])) == ((0, 0), 18)
    assert "ALE/Breakout-v5 gets its stop.score=18" in caplog.text


def test_a_users_file_keeps_them_with_a_note(tmp_path, caplog):
    (file := tmp_path / "mine.yaml").write_text((PRESETS / "pong.yaml").read_text())
    assert own_values(load_settings(str(file), ["env.id=breakout"])) == PONGS
    assert "ALE/Breakout-v5 gets its env.crop=[11,5] and stop.score=18" in caplog.text


@pytest.mark.parametrize(("began", "values"), [([], ((0, 0), 18)), (AS_RELEASED, PONGS)])
def test_a_run_resumes_as_it_began(tmp_path, began, values):
    run = create_run(tmp_path / "run", load_settings("pong", ["env.id=breakout", *began]))
    settings = settings_for(run.path, "pong", ["env.id=breakout"])
    open_to_resume(run.path, settings)
    assert own_values(settings) == values


def sweep(study, *words):
    """The crop and the score of each run that it plans, by the run's folder."""
    planned = plan(Study.open_or_new(study), combinations("pong", list(words)), local.check)
    with planned.study.as_its_sweep():
        planned.create()
    return {each.path: own_values(each.settings) for each in planned.runs}


def test_a_study_of_pong_and_another_game_resumes_as_it_began(tmp_path):
    first = sweep(tmp_path, "env.id=pong,breakout")
    assert sweep(tmp_path, "env.id=pong,breakout") == first and list(first.values()) == [PONGS, ((0, 0), 18)]


def test_a_study_of_the_first_releases_runs_goes_on_as_it_began(tmp_path):
    (first,) = sweep(tmp_path, "env.id=breakout", "seed=1", *AS_RELEASED)
    manifest = json.loads((first / "run.json").read_text())
    del manifest["defaults_version"]
    (first / "run.json").write_text(json.dumps(manifest))

    again = sweep(tmp_path, "env.id=breakout", "seed=1,2")
    assert first in again and list(again.values()) == [PONGS, PONGS]


def test_a_cropped_run_gives_its_crop_to_no_other_run_of_the_study(tmp_path):
    words = ["env.id=breakout", "stop.minutes=5"]
    (whole,) = sweep(tmp_path, *words, "seed=1")
    (cropped,) = sweep(tmp_path, *words, "seed=1", "env.crop=[11,5]")

    again = sweep(tmp_path, *words, "seed=1,2")
    assert whole in again and cropped not in again and set(again.values()) == {((0, 0), None)}


@pytest.mark.parametrize("source", ["start_from={}:1", "offline.runs=[{}]"])
def test_a_run_sees_the_frames_of_the_run_that_it_learns_from_or_is_warned(tmp_path, caplog, source):
    small = ["env.id=breakout", "player.envs=1", "player.shard_steps=5"]
    earlier = stored_run(tmp_path / "earlier", "pong", *small, *AS_RELEASED, shards=1)
    words = [*small, "stop.minutes=5", source.format(earlier.path)]

    assert create_run(tmp_path / "like", load_settings("pong", words)).manifest.config["env"]["crop"] == [
        11,
        5,
    ]
    assert "other frames" not in caplog.text
    create_run(tmp_path / "unlike", load_settings("pong", [*words, "env.crop=[0,0]"]))
    assert "earlier has env.crop=[11, 5], so it saw other frames than this run's [0, 0]" in caplog.text


def test_a_report_takes_the_games_for_one_method_but_tells_two_crops_of_a_game_apart(tmp_path):
    runs = [scored(tmp_path / game, [1], f"env.id={game}", preset="pong") for game in ("pong", "breakout")]
    uncropped = scored(tmp_path / "whole", [1], "env.crop=[0,0]", preset="pong")
    assert list(sizes(compare(*runs)).values()) == [2]
    assert len(sizes(compare(runs[0], uncropped))) == 2


def test_the_training_script_gives_each_game_a_folder(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, line in {"python": "true", "rbi": 'echo "$4"'}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def folder(*words):
        variables = os.environ | {"RBI_VENV": str(tmp_path)}
        return subprocess.check_output(
            [ROOT / "run/train.sh", *words], cwd=tmp_path, env=variables, text=True
        ).strip()

    assert folder() == folder("env.id=PongNoFrameskip-v4") == "runs/pong"
    assert folder("env.id=ms_pacman") == folder("seed=1", "env.id=ALE/MsPacman-v5") == "runs/mspacman"
    create_run(tmp_path / "runs/pong", load_settings("pong", ["env.id=breakout"]))
    assert folder("env.id=breakout") == "runs/pong"
    shutil.rmtree(tmp_path / "runs")
    create_run(tmp_path / "runs/pong", load_settings("apex-cartpole"))
    assert folder("env.id=CartPole-v1") == "runs/pong"
