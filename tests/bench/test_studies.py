"""The studies in benchmarks/atari, and the logs that are kept of them."""

import json
import runpy
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT

STUDIES = ROOT / "benchmarks/atari"


def test_packed_logs_give_the_same_report_and_leave_a_sweep_only_the_missing_runs(tmp_path, command):
    short = ["stop.score=null", "stop.env_steps=3000", "replay.min_steps=500", "eval.episodes=2"]
    sweep = ["sweep", "apex-cartpole", "--study=study", "--serial", "eval.every_steps=1500", *short]
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *author, "commit", "-qm", "Start", "--allow-empty"], cwd=tmp_path, check=True)
    command(*sweep, "seed=1")
    (manifest,) = tmp_path.glob("study/*/run.json")
    assert str(tmp_path) in manifest.read_text()

    def reports():
        measures = ([], ["--metric=score", "--window=1000"])
        return [json.loads(command("report", "study", "--json", *measure)) for measure in measures]

    whole = reports()
    pack = runpy.run_path(str(ROOT / "benchmarks/keep_logs.py"))["pack"]
    assert pack(tmp_path / "study", tmp_path / "logs.tar.xz") == 1
    shutil.rmtree(tmp_path / "study")
    shutil.unpack_archive(tmp_path / "logs.tar.xz", tmp_path)

    assert reports() == whole
    assert str(tmp_path) not in manifest.read_text()
    old, new = command(*sweep, "seed=1,2", "--dry-run").splitlines()[-2:]
    assert "left alone" in old and "created" in new
    assert not list(tmp_path.glob("study/*/weights"))


@pytest.mark.parametrize(
    ("name", "runs"), [("eight-games", 16), ("atari-5", 5), ("agents", 9), ("ablations", 12)]
)
def test_a_study_plans_its_runs(command, name, runs):
    plan = command("sweep", STUDIES / f"{name}.yaml", "--study=study", "--dry-run")
    assert plan.count("env.id=ALE_") == runs
