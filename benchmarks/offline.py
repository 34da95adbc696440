"""What BC, IQL, the online agents and d3rlpy's IQL make of a half-trained policy's data.

    python benchmarks/offline.py runs/offline                        all of it
    python benchmarks/offline.py runs/offline --who iql --seeds 4    some of it

The folder keeps the teacher, the data and each run. Each result is stored as it comes, and the same command
goes on with those that are missing. It prints a table, and puts it between its two marks in docs/results.md.
"""

import argparse
import itertools
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import peer_jobs
from compare import this_machine
from records import Row, put_in_manual, store_rows, stored_rows

import rbi
from rbi.config.sources import read_config

RESULTS = Path(__file__).with_suffix(".json")
MARK = "<!-- Written by benchmarks/offline.py -->\n"
HALF_TRAINED = {"Hopper-v5": 1500, "HalfCheetah-v5": 2500}
"""The evaluation score at which the teacher stops."""
DATA_STEPS = 200_000
GAMES = 20
OURS = {
    "ddpg": ["ddpg-mujoco", "replay.steps=1_000_000"],
    "sac": ["sac-mujoco"],
    "bc": ["bc-mujoco"],
    "bc, best tenth": ["bc-mujoco", "offline.episodes.best=0.1"],
    "iql": ["iql-mujoco"],
}
PEER = "d3rlpy's IQL"
WHO = (*OURS, PEER)
DATA = ("final policy", "whole run")
_RBI = [sys.executable, "-m", "rbi"]


def train(folder: Path, preset: str, *overrides: str) -> Path:
    """In one process, so that it repeats. A run that has finished stays as it is."""
    command = [*_RBI, "train", preset, "--serial", f"--run={folder}", "stop.minutes=null", *overrides]
    if not (folder / "control/stop.json").exists():
        subprocess.run(command, check=True)
    return folder


def data_of(root: Path, env: str, kind: str) -> Path:
    """All that PPO played until it was half trained, or what its last policy then plays, with its noise."""
    task = [f"env.id={env}", "seed=1"]
    stop = [f"stop.score={HALF_TRAINED[env]}", "eval.every_steps=20_000", "eval.episodes=10"]
    teacher = train(root / env / "teacher", "ppo-mujoco", *task, *stop)
    if kind == "whole run":
        return teacher
    frozen = [f"--from={teacher}", "lr=1e-30", "epochs=1", "eval.cpu_share=0"]
    return train(root / env / "data", "ppo-mujoco", *task, *frozen, f"stop.env_steps={DATA_STEPS}")


def run_ours(folder: Path, data: Path, job: Row) -> tuple[float, float]:
    """The score, and the seconds of training. The last weights count: data alone cannot choose among them."""
    preset, *own = OURS[job["who"]]
    own += [f"lr_updates={job['updates']}"] * ("lr_updates" in read_config(preset))
    task = [
        f"env.id={job['env']}",
        f"seed={job['seed']}",
        f"stop.updates={job['updates']}",
        "eval.cpu_share=0",
    ]
    train(folder, preset, f"--data={data}", *task, *own)
    options = [f"--episodes={GAMES}", "--weights=latest", "--seed=0", "--json"]
    score = json.loads(subprocess.check_output([*_RBI, "eval", str(folder), *options]))["mean"]
    first, *_, last = (line for line in rbi.open_run(folder).metrics() if "loss" in line)
    return score, job["updates"] * (last["seconds"] - first["seconds"]) / (last["updates"] - first["updates"])


def run_peer(folder: Path, data: Path, job: Row) -> tuple[float, float]:
    """With the sizes and rates of `iql-mujoco`."""
    episodes = [each for each in rbi.open_run(data).episodes(unfinished=True) if len(each)]
    columns = {
        "observations": [each.observations[: len(each)] for each in episodes],
        "actions": [each.actions for each in episodes],
        "rewards": [each.rewards for each in episodes],
        "terminals": [each.terminated for each in episodes],
        "timeouts": [(np.arange(len(each)) == len(each) - 1) & ~each.terminated for each in episodes],
    }
    folder.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = {name: np.concatenate(parts) for name, parts in columns.items()}
    np.savez(folder / "data.npz", **arrays)
    settings = json.dumps(read_config("iql-mujoco") | job | {"games": GAMES})
    subprocess.run(peer_jobs.command("d3rlpy_iql.py", folder, settings), check=True)
    result = json.loads((folder / "result.json").read_text())
    return result["mean"], result["seconds"]


def measure(root: Path, job: Row, timed: bool) -> Row:
    data = data_of(root, job["env"], job["data"])
    name = "-".join(str(job[key]).replace(" ", "_") for key in ("who", "data", "updates", "seed"))
    folder = root / job["env"] / name
    if timed:  # An earlier run's clock may be that of a busy machine.
        shutil.rmtree(folder, ignore_errors=True)
    score, seconds = (run_peer if job["who"] == PEER else run_ours)(folder, data, job)
    episodes = rbi.open_run(data).episodes()
    return job | {
        "score": round(score, 1),
        "data_mean": round(statistics.mean(each.score for each in episodes), 1),
        "data_steps": sum(map(len, episodes)),
        "updates_per_second": round(job["updates"] / seconds) if timed else None,
        "machine": this_machine(),
    }


def table(rows: list[Row]) -> str:
    """A line for each agent and data set, with every seed's score."""

    def data(row: Row) -> tuple[Any, ...]:
        return row["env"], DATA.index(row["data"]), row["data_steps"], row["data_mean"], row["updates"]

    lines = [
        "| data | steps | its mean | agent | updates | score of each seed | mean | updates a second |",
        "|---" * 8 + "|",
    ]
    ordered = sorted(rows, key=lambda row: (data(row), WHO.index(row["who"]), row["seed"]))
    for _, group in itertools.groupby(ordered, lambda row: (data(row), row["who"])):
        row, *_ = seeds = list(group)
        scores = [each["score"] for each in seeds]
        cells = [
            f"{row['env']}, {row['data']}",
            f"{row['data_steps']:,}",
            f"{row['data_mean']:,.0f}",
            row["who"],
        ]
        cells += [f"{row['updates']:,}", "; ".join(f"{score:,.0f}" for score in scores)]
        rates = [each["updates_per_second"] for each in seeds if each["updates_per_second"]]
        cells += [
            f"{statistics.mean(scores):,.0f}",
            f"{statistics.median(rates):,.0f}" if rates else "not timed",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--envs", nargs="+", default=list(HALF_TRAINED), choices=HALF_TRAINED)
    parser.add_argument("--data", nargs="+", default=DATA, choices=DATA)
    parser.add_argument("--who", nargs="*", default=WHO, choices=WHO)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--updates", type=int, default=20_000)
    parser.add_argument("--timed", action="store_true", help="record speeds too, if the machine is idle")
    parser.add_argument(
        "--results", type=Path, default=RESULTS, help="with another, the docs stay as they are"
    )
    given = parser.parse_args()

    rows = stored_rows(given.results)
    for seed, env, data, who in itertools.product(given.seeds, given.envs, given.data, given.who):
        job = {"env": env, "data": data, "who": who, "updates": given.updates, "seed": seed}
        stored = next((row for row in rows if job.items() <= row.items()), None)
        if not stored or (given.timed and not stored["updates_per_second"]):
            rows = [
                *(row for row in rows if row is not stored),
                measure(given.folder.resolve(), job, given.timed),
            ]
            store_rows(given.results, rows)
    print(text := table(rows))
    if given.results == RESULTS:
        put_in_manual(MARK, text)


if __name__ == "__main__":
    main()
