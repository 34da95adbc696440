"""Trains Agent57 on Montezuma's Revenge, and watches its losses, its memory and its inverse dynamics.

python benchmarks/endurance.py runs/montezuma
"""

import argparse
import contextlib
import math
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import psutil

import rbi

LOSSES = ("extrinsic_loss", "intrinsic_loss", "embedding_loss", "rnd_loss")
MOST_GROWTH = 1.05
SAMPLE_SECONDS = 5


def train(folder: Path, minutes: float) -> dict[str, list[float]]:
    """Returns the resident megabytes of the learner and the player, over time."""
    command = ["train", "agent57-montezuma", "--run", str(folder), "seed=1", f"stop.minutes={minutes}"]
    memory = defaultdict(list)
    with psutil.Popen([sys.executable, "-m", "rbi", *command]) as parent:
        while parent.poll() is None:
            for child in parent.children():
                with contextlib.suppress(psutil.Error):
                    role = "learner" if "learn" in child.cmdline() else "player"
                    memory[role].append(child.memory_info().rss / 1e6)
            time.sleep(SAMPLE_SECONDS)
    if parent.returncode:
        raise subprocess.CalledProcessError(parent.returncode, command)
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    arguments = parser.parse_args()
    memory = train(arguments.run, arguments.minutes)
    run = rbi.open_run(arguments.run)
    lines = [line for line in run.metrics() if "eval/mean" not in line]
    print(f"{lines[-1]['env_steps']:,} steps and {lines[-1]['updates']:,} updates")

    finite = all(math.isfinite(line.get(name, math.nan)) for line in lines for name in LOSSES)
    print(f"all four losses are finite in each of {len(lines)} reports: {finite}")

    late = lines[-len(lines) // 4 :]
    accuracy, actions = fmean(line["inverse_accuracy"] for line in late), run.spaces.action_size
    commonest = max(fmean(line[f"stored_share/{action}"] for line in late) for action in range(actions))
    print(f"inverse accuracy in the last quarter: {accuracy:.3f}")
    print(f"by chance: {1 / actions:.3f}; by always guessing the commonest action: {commonest:.3f}")

    flat = True
    for role, samples in memory.items():
        third = len(samples) // 3
        middle, last = max(samples[third : 2 * third]), max(samples[2 * third :])
        flat &= last <= MOST_GROWTH * middle
        print(f"the {role}'s peak memory: {middle:.0f} MB in the middle third, {last:.0f} MB in the last")
    scores = [episode.score for episode in run.episodes()]
    print(f"{sum(score > 0 for score in scores)} of {len(scores)} games scored, at most {max(scores):g}")
    sys.exit(not (finite and flat and accuracy > commonest))


if __name__ == "__main__":
    main()
