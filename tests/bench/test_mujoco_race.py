"""The race against Stable-Baselines3, with a stand-in for the peer."""

import json
import runpy
import sys

import pytest

from tests.support.processes import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return runpy.run_path(str(ROOT / "benchmarks/mujoco_race.py"))["main"].__globals__


def test_a_run_that_never_got_there_counts_as_the_slowest(script):
    def share(*runs):
        return script["share_of_the_time"]([{"took_minutes": t, "reached": ok} for t, ok in runs], 30)

    assert share((3, True), (1, False), (6, True)) == "0.20"
    assert share((3, True), (1, False), (30, False)) == "not reached"


def test_it_races_to_the_peers_score_and_goes_on_with_what_is_missing(script, monkeypatch, tmp_path, capsys):
    calls = []

    def peer(agent, env, minutes):
        calls.append("peer")
        return {"took_minutes": minutes, "steps": 5000, "score": 1234.0}

    def preset(agent, env, minutes, seed, goal):
        calls.append((seed, goal))
        return {"took_minutes": 3.0 * seed, "steps": 9000 * seed, "reached": True, "score": goal + seed}

    monkeypatch.setitem(script, "run_peer", peer)
    monkeypatch.setitem(script, "run_preset", preset)
    for seeds in (["1"], ["1", "2", "3"]):
        options = [
            "--agents=ppo",
            "--envs=Hopper-v5",
            f"--results={tmp_path / 'race.json'}",
            "--seeds",
            *seeds,
        ]
        monkeypatch.setattr(sys, "argv", ["race", *options])
        script["main"]()

    assert calls == ["peer", (1, 1234), (2, 1234), (3, 1234)]
    assert (
        "| 15 | 5,000 | 1,234 | 3.0; 6.0; 9.0 | 9; 18; 27 | 1,235; 1,236; 1,237 | 0.40 |"
        in capsys.readouterr().out
    )
    assert len(json.loads((tmp_path / "race.json").read_text())) == 4
