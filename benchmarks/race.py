"""Wall time to a score in Pong: the preset `pong` through the real commands, and each peer's own recipe."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import peer_jobs
from ale_py import roms

import rbi

SCORE = 18
GAMES = 8
FRESH_GAMES = 20
PEERS = {
    "sb3-ppo": ("Stable-Baselines3 PPO", "sb3_pong.py", "--algorithm=ppo"),
    "sample-factory": ("Sample Factory", "sample_factory_pong.py"),
    "sb3-dqn": ("Stable-Baselines3 DQN", "sb3_pong.py", "--algorithm=dqn"),
}


@dataclass
class Lap:
    who: str
    seed: int
    curve: list[tuple[float, int, float]]  # Minutes, steps and mean of each evaluation.
    fresh: float | None = None  # The mean of fresh games with the best weights.

    @property
    def minutes(self) -> float:
        return self.curve[-1][0]

    @property
    def best(self) -> float:
        return max(mean for _, _, mean in self.curve)


def run_rbi(who: str, seed: int, *overrides: str) -> Lap:
    """The clock runs from the command's start to its exit, evaluations and all."""
    command = [sys.executable, "-m", "rbi"]
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        subprocess.run([*command, "train", "pong", "--run", folder, f"seed={seed}", *overrides], check=True)
        seconds = time.monotonic() - began
        lines = [line for line in rbi.open_run(folder).metrics() if "eval/mean" in line]
        fresh = subprocess.check_output([*command, "eval", folder, f"--episodes={FRESH_GAMES}", "--json"])
    outside = seconds - lines[-1]["seconds"]  # The learner's clock lacks the start and the exit.
    curve = [
        (round((line["seconds"] + outside) / 60, 2), line["env_steps"], round(line["eval/mean"], 2))
        for line in lines
    ]
    return Lap(who, seed, curve, json.loads(fresh)["mean"])


def run_peer(who: str, minutes: float) -> Lap:
    with tempfile.NamedTemporaryFile("r") as out, tempfile.TemporaryDirectory() as games:
        shutil.copy(str(roms.get_rom_path("pong")), games)  # Sample Factory's old ale-py comes with none.
        options = {"minutes": minutes, "score": SCORE, "seed": 1, "games": GAMES, "out": out.name}
        arguments = [*PEERS[who][1:], *(f"--{name}={value}" for name, value in options.items())]
        subprocess.run(peer_jobs.command(*arguments), check=True, env=os.environ | {"ALE_PY_ROM_DIR": games})
        return Lap(who, 1, [tuple(json.loads(line)) for line in out])
