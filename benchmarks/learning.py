"""Trains presets through the real commands, and writes the table of docs/results.md.

    python benchmarks/learning.py                  every check: a few hours on two cores
    python benchmarks/learning.py '*-cartpole'     those whose names match

Each score is from fresh games with the run's best weights, played after training has ended.
"""

import argparse
import fnmatch
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import peer_jobs
from checks import CHECKS, Check
from records import store_rows, stored_rows

from rbi.machine.resources import usable_cores
from rbi.store.metrics import read_metrics
from rbi.store.run import Run

RESULTS = Path(__file__).with_name("learning.json")
PAGE = Path(__file__).parents[1] / "docs/results.md"
MARK = "<!-- Written by benchmarks/learning.py -->\n"


@dataclass
class Result:
    check: str
    seed: int
    cores: int
    steps: int
    minutes: float
    score: float
    curve: list[tuple[float, int, float]]  # Minutes, steps and mean of each evaluation during training.


def rbi(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "rbi", *map(str, arguments)], text=True)


def train(check: Check, seed: int, folder: Path) -> None:
    common, data = [f"seed={seed}", f"stop.minutes={check.minutes}"], []
    if check.teacher:
        data = ["--data", f"{folder}-teacher"]
        rbi("train", check.teacher, "--run", data[1], *common)
    rbi("train", check.preset, "--run", folder, *common, *data, *check.overrides)


def score(check: Check, seed: int, folder: Path) -> Result:
    status = json.loads(rbi("status", folder, "--json"))
    mean = json.loads(
        rbi("eval", folder, f"--episodes={check.games}", f"--weights={check.weights}", "--json")
    )["mean"]
    curve = [
        (round(line["seconds"] / 60, 1), line["env_steps"], round(line["eval/mean"], 2))
        for line in read_metrics(Run.open(folder), "learner")
        if "eval/mean" in line
    ]
    return Result(
        check.name, seed, usable_cores(), status["env_steps"], round(status["minutes"], 2), mean, curve
    )


def run_peer(check: Check, seed: int) -> Result:
    options = [f"--minutes={check.minutes}", f"--seed={seed}", f"--games={check.games}", *check.overrides]
    printed = subprocess.check_output(peer_jobs.command(str(check.peer), check.preset, *options), text=True)
    return Result(check.name, seed, usable_cores(), **json.loads(printed.splitlines()[-1]))


def scores_of(results: dict[tuple[str, int], Result]) -> dict[tuple[str, int], float]:
    return {key: result.score for key, result in results.items()}


def stored_results() -> dict[tuple[str, int], Result]:
    return {(row["check"], row["seed"]): Result(**row) for row in stored_rows(RESULTS)}


def record(result: Result) -> None:
    results = stored_results() | {(result.check, result.seed): result}
    store_rows(RESULTS, [asdict(results[key]) for key in sorted(results)])
    before, _, after = PAGE.read_text().split(MARK)
    PAGE.write_text(MARK.join([before, table(results) + "\n" + curves(results), after]))


def table(results: dict[tuple[str, int], Result]) -> str:
    lines = ["| check | seeds | cores | steps | minutes | score | target | met |", "|---" * 8 + "|"]
    for check in CHECKS:
        rows = [results[check.name, seed] for seed in check.seeds if (check.name, seed) in results]
        met = check.is_met(scores_of(results))
        cells = [
            f"`{check.name}`",
            ", ".join(str(row.seed) for row in rows) or "not run",
            ", ".join(sorted({str(row.cores) for row in rows})),
            "; ".join(f"{row.steps:,}" for row in rows),
            "; ".join(f"{row.minutes:g}" if row.minutes < 1 else f"{row.minutes:.1f}" for row in rows),
            "; ".join(f"{round(row.score, 3) + 0:.4g}" for row in rows),
            check.target,
            "" if not (rows and check.has_target) else "yes" if met else "**no**",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def curves(results: dict[tuple[str, int], Result]) -> str:
    lines = ["Evaluations during training, as mean (minute, thousand steps):", ""]
    for (name, seed), result in sorted(results.items()):
        if digits := {"pong": "+.1f", "halfcheetah": ".0f"}.get(name.rpartition("-")[2]):
            shown = result.curve[::-1][:: len(result.curve) // 12 + 1][::-1]
            points = (f"{mean:{digits}} ({minute:.0f}, {steps // 1000})" for minute, steps, mean in shown)
            lines.append(f"- `{name}`, seed {seed}: {', '.join(points)}")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"], help="checks to run; * matches anything")
    parser.add_argument("--runs", type=Path, help="keep the run folders here, and resume those that exist")
    parser.add_argument("--seeds", type=int, nargs="+", help="only these of each check's seeds")
    arguments = parser.parse_args()
    chosen = [check for check in CHECKS if any(fnmatch.fnmatch(check.name, n) for n in arguments.names)]
    if not chosen:
        parser.error(f"no check matches. There are: {', '.join(check.name for check in CHECKS)}")
    missed = False
    for check in chosen:
        for seed in (seed for seed in check.seeds if not arguments.seeds or seed in arguments.seeds):
            with tempfile.TemporaryDirectory() as temporary:
                folder = (arguments.runs or Path(temporary)) / f"{check.name}-{seed}"
                if not check.peer:
                    train(check, seed, folder)
                result = run_peer(check, seed) if check.peer else score(check, seed, folder)
            record(result)
            print(f"{check.name}, seed {seed}: {result.score:g} after {result.minutes} minutes", flush=True)
        missed |= not check.is_met(scores_of(stored_results()))
    sys.exit(missed)


if __name__ == "__main__":
    main()
