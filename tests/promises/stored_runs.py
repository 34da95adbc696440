"""Stores tiny runs, with what they read as. It adds those that the newest format's archive lacks:

python -m tests.promises.stored_runs
"""

import json
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from rbi import open_run
from rbi.rerun.second_opinion import second_opinion
from rbi.rerun.snapshot_agent import agent_with
from rbi.store.progress import read_progress
from rbi.store.run import FORMAT_VERSION, Run
from rbi.store.snapshots import read_snapshot
from tests.promises.script import describe
from tests.support.masked import MASKED
from tests.support.processes import rbi

UPDATES = 4
TINY = (
    f"stop.updates={UPDATES} stop.score=null replay.min_steps=150 batch_size=4 lr=0.01 eval.episodes=1 "
    "player.envs=2 player.shard_steps=50 network.mlp=[8] network.channels=[2,2,2] network.features=8"
)
_EACH_AGENT = {
    "r2d2": "r2d2-pong network.lstm=4",
    "rbi": "rbi-cartpole network.head=4",
    "rbi_rnn": "rbi_rnn-cartpole network.head=4 network.lstm=4",
    "apex": "apex-cartpole network.head=4 env.id=Blackjack-v1",
    "rainbow": "rainbow-cartpole network.head=4",
    "ppo": "ppo-cartpole network.head=4 replay.min_steps=0",
    "agent57": "agent57-cartpole network.head=4 network.lstm=4",
    "ddpg": "ddpg-pendulum",
    "pong": "pong eval.from_steps=0",
}
_MASKED = f"env.id={MASKED} env.action_mask=action_mask env.kwargs.length=20"
RUNS = {
    1: _EACH_AGENT,
    2: {
        "packed": "r2d2-cartpole network.head=4 network.lstm=4 players=6 replay.min_steps=600",
        "sac": "sac-pendulum",
        "iql": "iql-pendulum offline.updates=0",
        "continuous": "ppo-pendulum replay.min_steps=0",
        "combinations": f"apex-cartpole network.head=4 {_MASKED} env.kwargs.actions=parts",
        "parts": f"ppo-cartpole network.head=4 replay.min_steps=0 {_MASKED} env.kwargs.actions=many_parts",
    },
}
"""By format version. Six players have enough records for a pack."""


def values(path):
    """What the newest weights make of the evaluation's first steps."""
    run = Run.open(path)
    agent = agent_with(run, read_snapshot(run, read_progress(run).weights_version))
    episode = open_run(path).episode("best", kind="evaluation")
    return [opinion.value for opinion in second_opinion(agent, episode, lambda row: None)[:40]]


def store(path, preset, *overrides):
    rbi("train", preset, "--run", path, *TINY.split(), *overrides)
    rbi("demo", path)
    for events in path.glob("metrics/events.*"):  # These and the status files name the machine.
        events.unlink()
    for file in [*path.glob("control/*.json"), *path.glob("players/*.json")]:
        file.write_text(re.sub(r'("(?:host|pid_space)": ?)"[^"]*"', r'\1"node"', file.read_text()))
    rbi("pack", path)
    manifest = json.loads((path / "run.json").read_text()) | {"code": None}  # So do these, by their paths.
    manifest["config"]["python_path"] = []
    (path / "run.json").write_text(json.dumps(manifest))
    for folder in ("code", "logs"):
        shutil.rmtree(path / folder, ignore_errors=True)
    path.with_suffix(".json").write_text(json.dumps({"script": describe(path), "values": values(path)}))


def without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    stored = Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz")
    with tempfile.TemporaryDirectory() as folder:
        if stored.exists():
            shutil.unpack_archive(stored, folder)
        for name, arguments in RUNS[FORMAT_VERSION].items():
            if not Path(folder, name).exists():
                store(Path(folder, name), *arguments.split())
        with tarfile.open(stored, "w:xz") as archive:
            for made in sorted(Path(folder).iterdir()):
                archive.add(made, made.name, filter=without_owner)
