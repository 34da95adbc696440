"""A user's program, written against version 0.1. It must work unchanged with every later one."""

import hashlib

import numpy as np
from torch.utils.data import DataLoader

import rbi


def digest(array):
    array = np.asarray(array)
    return f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()[:12]}"


def describe_episode(episode):
    names = "id score length player weights_version epsilon ending seed kind whole first_step"
    arrays = "actions rewards terminated truncated observations"
    return {
        **{name: getattr(episode, name) for name in names.split()},
        **{name: digest(getattr(episode, name)) for name in arrays.split()},
        **{f"fields/{name}": digest(values) for name, values in episode.fields.items()},
        "last observation": digest(episode.observations[-1]),
        "first return": round(float(episode.returns[0]), 3),
    }


def describe(path):
    run = rbi.open_run(path)
    run.refresh()
    windows = run.windows(length=8, period=4, unfinished=True)
    batch = next(iter(DataLoader(windows, batch_size=3)))
    try:
        missing = run.episode(999_999)
    except rbi.UsageError:
        missing = None
    return {
        "game": [run.config["agent"], run.config["env"]["id"], run.spaces.action_size],
        "episodes": [describe_episode(episode) for episode in run.episodes(kind="all", unfinished=True)],
        "longest": [episode.id for episode in run.episodes(sort="length", descending=True, limit=2)],
        "best": run.episode("best", kind="evaluation").id,
        "missing": missing,
        "windows": [len(windows), *(digest(batch[name]) for name in ("action", "valid", "episode", "step"))],
        "metrics": run.metrics(),
    }
