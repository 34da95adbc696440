"""How soon `sac-mujoco` and `ppo-mujoco` reach the score that Stable-Baselines3 has after a fixed time.

    python benchmarks/mujoco_race.py                                  all of it, on an idle machine
    python benchmarks/mujoco_race.py --agents ppo --envs Hopper-v5    some of it

The peer takes an hour and a half in all. Each of rbi's runs ends at the peer's score, or at the peer's time.
Each result is stored as it comes, and the same command goes on with those that are missing.
It prints a table, and puts it between its two marks in docs/results.md.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import peer_jobs
import race
from compare import table, this_machine
from records import Row, once, put_in_manual, stored_rows

import rbi

RESULTS = Path(__file__).with_suffix(".json")
MARK = "<!-- Written by benchmarks/mujoco_race.py -->\n"
MINUTES = {"sac": 30.0, "ppo": 15.0}
ENVS = ("HalfCheetah-v5", "Hopper-v5")
PEER = "sb3"


def run_peer(agent: str, env: str, minutes: float) -> Row:
    options = [f"--algorithm={agent}", f"--minutes={minutes}", f"--games={race.FRESH_GAMES}"]
    printed = subprocess.check_output(peer_jobs.command("sb3_mujoco.py", env, *options), text=True)
    result = json.loads(printed.splitlines()[-1])
    return {
        "took_minutes": result["minutes"],
        "steps": result["steps"],
        "score": round(result["score"], 1),
        "curve": result["curve"],
    }


def run_preset(agent: str, env: str, minutes: float, seed: int, goal: float) -> Row:
    """Its time includes its start and its evaluations. The one that ends it may be lucky, unlike `score`."""
    overrides = [f"env.id={env}", f"seed={seed}", f"stop.minutes={minutes}", f"stop.score={goal}"]
    with tempfile.TemporaryDirectory() as folder:
        seconds = race.train(f"{agent}-mujoco", folder, *overrides)
        evaluations = [line for line in rbi.open_run(folder).metrics() if "eval/mean" in line]
        if not evaluations:
            raise SystemExit(f"{agent}-mujoco made no update in {minutes:g} minutes. Give it more.")
        best = max(evaluations, key=lambda line: line["eval/mean"])
        return {
            "took_minutes": round(seconds / 60, 2),
            "steps": best["env_steps"],
            "reached": best["eval/mean"] >= goal,
            "score": round(race.fresh_mean(folder), 1),
        }


def share_of_the_time(ours: list[Row], minutes: float) -> str:
    """The median's. A run that never got there counts as slower than any that did."""
    times = sorted((not row["reached"], row["took_minutes"]) for row in ours)
    missed, median = statistics.median_high(times)
    return "not reached" if missed else f"{median / minutes:.2f}"


def tables(rows: list[Row]) -> str:
    header = [
        "agent",
        "task",
        "SB3's minutes",
        "its steps",
        "its score",
        "rbi's minutes",
        "its thousand steps",
        "fresh games",
        "share",
    ]
    by_machine: dict[str, list[list[str]]] = {}
    for peer in (row for row in rows if row["who"] == PEER):
        race_of = {key: peer[key] for key in ("machine", "agent", "env", "minutes")}
        if ours := [row for row in rows if row["who"] != PEER and race_of.items() <= row.items()]:
            by_machine.setdefault(peer["machine"], []).append(
                [
                    *(f"`{peer['agent']}`", peer["env"], f"{peer['minutes']:g}"),
                    *(f"{peer['steps']:,}", f"{peer['score']:,.0f}"),
                    "; ".join(
                        f"{'' if row['reached'] else 'over '}{row['took_minutes']:.1f}" for row in ours
                    ),
                    "; ".join(f"{row['steps'] / 1000:,.0f}" for row in ours),
                    "; ".join(f"{row['score']:,.0f}" for row in ours),
                    share_of_the_time(ours, peer["minutes"]),
                ]
            )
    found = "\n".join(table(machine, header, cells) for machine, cells in by_machine.items())
    return found or "**This race has not been run.**\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--agents", nargs="*", default=list(MINUTES), choices=MINUTES)
    parser.add_argument("--envs", nargs="*", default=ENVS, choices=ENVS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="rbi's. The peer has one")
    parser.add_argument("--minutes", type=float, help="the peer's, in place of 30 for SAC and 15 for PPO")
    parser.add_argument(
        "--results", type=Path, default=RESULTS, help="with another, the docs stay as they are"
    )
    given = parser.parse_args()

    for agent, env in itertools.product(given.agents, given.envs):
        minutes = given.minutes or MINUTES[agent]
        job = {"machine": this_machine(), "agent": agent, "env": env, "minutes": minutes}
        goal = once(given.results, job | {"who": PEER}, run_peer, agent, env, minutes)["score"]
        for seed in given.seeds:
            once(
                given.results, job | {"who": "rbi", "seed": seed}, run_preset, agent, env, minutes, seed, goal
            )
    print(text := tables(stored_rows(given.results)))
    if given.results == RESULTS:
        put_in_manual(MARK, text)


if __name__ == "__main__":
    main()
