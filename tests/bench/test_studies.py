"""The studies in benchmarks, and the logs that are kept of them."""

import csv
import json
import math
import runpy
import shutil

import pytest

from rbi.launch.prepare import load_settings
from rbi.store.progress import read_progress
from rbi.store.run import Run
from tests.support.processes import ROOT
from tests.support.repository import commit

STUDIES = ROOT / "benchmarks/atari"


def test_packed_logs_give_the_same_report_and_leave_a_sweep_only_the_missing_runs(tmp_path, command):
    short = ["stop.score=null", "stop.env_steps=3000", "replay.min_steps=500", "eval.episodes=2"]
    sweep = ["sweep", "apex-cartpole", "--study=study", "--serial", "eval.every_steps=1500", *short]
    commit(tmp_path)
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


def test_packed_logs_name_the_data_without_its_path(tmp_path, command):
    short = ["--serial", "stop.score=null", "replay.min_steps=500", "eval.episodes=1"]
    command("train", "apex-cartpole", "--run=data", "stop.env_steps=1000", *short)
    command("sweep", "apex-cartpole", "--study=study", "--data=data", "stop.updates=5", "seed=1", *short)
    runpy.run_path(str(ROOT / "benchmarks/keep_logs.py"))["pack"](
        tmp_path / "study", tmp_path / "logs.tar.xz"
    )
    shutil.unpack_archive(tmp_path / "logs.tar.xz", tmp_path / "elsewhere")

    (run,) = map(Run.open, (path.parent for path in tmp_path.glob("elsewhere/study/*/run.json")))
    assert run.manifest.config["offline"]["runs"] == ["data"]


@pytest.mark.parametrize(
    ("name", "runs"),
    [("eight-games", 16), ("atari-5", 5), ("agents", 9), ("ablations", 14), ("paper-sizes", 7)],
)
def test_a_study_plans_its_runs(command, name, runs):
    plan = command("sweep", STUDIES / f"{name}.yaml", "--study=study", "--dry-run")
    assert plan.count("env.id=ALE_") == runs


def cell(row):
    if row["env"].endswith("games"):
        return f"{row['human_iqm']:.2f}"
    return f"{row['iqm']:,.0f}" if row["iqm"] >= 100 else f"{row['iqm']:.1f}"


def section(title):
    return (ROOT / "docs/results.md").read_text().split(f"# {title}\n")[1].split("\n#")[0]


@pytest.mark.parametrize(
    ("study", "games", "title"), [("eight-games", 8, "Atari on two cores"), ("atari-5", 5, "Atari-5")]
)
def test_the_manual_gives_the_scores_of_the_kept_logs(tmp_path, command, study, games, title):
    shutil.unpack_archive(STUDIES / f"{study}.tar.xz", tmp_path)
    training = json.loads(command("report", study, "--json", "--against=dopamine"))
    evaluation = json.loads(command("report", study, "--json"))
    published = [f"Dopamine {agent}" for agent in ("Rainbow", "IQN", "IQN-Impala")]
    columns = [(training, "atari-quick"), (evaluation, "atari-quick"), *((training, m) for m in published)]

    assert len(evaluation) == games + 1
    for env in (row["env"] for row in evaluation):
        cells = [
            cell(r) for rows, method in columns for r in rows if (r["method"], r["env"]) == (method, env)
        ]
        name = "IQM, human-normalised" if env.endswith("games") else env[len("ALE/") : -len("-v5")]
        assert f"| {name} | {' | '.join(cells)} |" in section(title)


@pytest.mark.parametrize("agent", ["r2d2", "rbi", "rainbow"])
def test_the_quick_presets_share_their_game_network_and_budget(agent):
    def shared(preset):
        settings = load_settings(preset)
        network = settings.network.model_dump(include={"channels", "features", "head", "normalise"})
        trained_steps = settings.batch_size * settings.window.length
        return (
            settings.env.model_dump(),
            network,
            settings.stop,
            settings.replay.samples_per_step,
            trained_steps,
        )

    assert shared(f"{agent}-quick") == shared("atari-quick")


def test_the_manual_gives_the_scores_of_the_papers_agents(tmp_path, command):
    shutil.unpack_archive(STUDIES / "agents.tar.xz", tmp_path)
    rows = json.loads(command("report", "agents", "--json", "--against=dopamine"))
    cells = {(row["method"], row["env"]): cell(row) for row in rows}
    methods = ["r2d2-quick", "rbi-quick", "rainbow-quick", "Dopamine Rainbow"]

    for game in ("Breakout", "MsPacman", "Qbert"):
        line = " | ".join([game, *(cells[method, f"ALE/{game}-v5"] for method in methods)])
        assert f"| {line} |" in section("The papers' agents")


@pytest.mark.parametrize("preset", sorted(path.stem for path in ROOT.glob("configs/*-atari.yaml")))
def test_a_paper_size_preset_has_run_at_its_own_sizes(tmp_path, preset):
    shutil.unpack_archive(STUDIES / "paper-sizes.tar.xz", tmp_path)
    (run,) = map(Run.open, tmp_path.glob(f"paper-sizes/{preset},*"))
    sizes = load_settings(preset).model_dump(
        mode="json", include={"batch_size", "network", "burn_in", "length"}
    )
    progress = read_progress(run)
    assert (progress.state, progress.updates) == ("finished", 200)
    assert math.isfinite(progress.metrics["loss"])
    assert {key: run.manifest.config[key] for key in sizes} == sizes


def test_the_manual_gives_the_scores_of_the_ablations(tmp_path, command):
    shutil.unpack_archive(STUDIES / "ablations.tar.xz", tmp_path)
    rows = json.loads(command("report", "ablations", "--json", "--metric=score", "--window=125000"))
    cells = {(row["method"], row["env"]): cell(row) for row in rows}
    lines = section("What each part is worth").splitlines()
    table = [[word.strip() for word in line.split("|")[1:-1]] for line in lines if line.startswith("| ")]

    assert {name: scores for name, _, *scores in table[1:]} == {
        method: [cells[method, f"ALE/{game}-v5"] for game in table[0][2:]] for method, _ in cells
    }


def seeds_scores(command, archive, tmp_path):
    """By method and environment, in the order of the seeds."""
    shutil.unpack_archive(archive, tmp_path)
    command("report", archive.name.removesuffix(".tar.xz"), "--out=report")
    scores = {}
    with (tmp_path / "report/runs.csv").open() as file:
        for row in sorted(csv.DictReader(file), key=lambda row: row["seed"]):
            scores.setdefault((row["method"], row["env"]), []).append(float(row["score"]))
    return scores


def test_the_manual_gives_the_scores_of_the_conservative_penalty(tmp_path, command):
    scores = seeds_scores(command, STUDIES / "conservative.tar.xz", tmp_path)
    lines = section("A tenth of a Pong run").splitlines()

    for data in ("best tenth", "middle tenth"):
        seeds = [scores[method, "ALE/Pong-v5"] for method in (data, f"{data} with penalty")]
        cells = " | ".join("; ".join(f"{score:.1f}" for score in each) for each in seeds)
        assert any(line.startswith(f"| {data} |") and line.endswith(f"| {cells} |") for line in lines)


@pytest.mark.parametrize(("study", "steps"), [("sac-300k", "300,000"), ("ppo-1m", "1,000,000")])
def test_the_manual_gives_the_scores_of_mujoco(tmp_path, command, study, steps):
    scores = seeds_scores(command, ROOT / f"benchmarks/mujoco/{study}.tar.xz", tmp_path)

    assert len(scores) == 2
    for (agent, env), seeds in scores.items():
        each = "; ".join(f"{score:,.0f}" for score in seeds)
        line = f"| `{agent}-mujoco` | {env} | {steps} | {each} | {sum(seeds) / 3:,.0f} |"
        assert line in section("At a fixed number of steps")
