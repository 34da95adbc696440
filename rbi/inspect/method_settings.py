"""The settings by which runs are told apart. It imports no user's code."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rbi.agents import AGENTS
from rbi.agents.settings import AgentSettings, QSettings
from rbi.config.resume import shapes_learning
from rbi.config.settings import split_start
from rbi.config.sources import Tree, flatten

_FREE_KEY = re.compile(r"\.(kwargs|encoder_settings)\b")  # No default stands in for one of these.
_MOST_KEYS = 0.8
_shapes_learning = functools.cache(shapes_learning)


def telling_settings(configs: Sequence[Tree], swept: Collection[str]) -> list[dict[str, str]]:
    """Each config's settings that shape learning or were swept, as text, without the seed and the game."""
    flat = [flatten(config) for config in configs]
    telling = [
        {key: x for key, x in config.items() if x != {} and _tells_apart(key, swept)} for config in flat
    ]
    _add_newer_keys(telling)
    _share_crops(telling, [config["env.id"] for config in flat])
    return [
        _sources(config) | {key: json.dumps(x) for key, x in own.items()}
        for config, own in zip(flat, telling, strict=True)
    ]


def _tells_apart(key: str, swept: Collection[str]) -> bool:
    if key in ("seed", "env.id", "start_from") or key.startswith("offline."):
        return False
    return _shapes_learning(key) or key in swept


def _share_crops(configs: Sequence[Tree], games: Sequence[str]) -> None:
    """A crop suits one game. Runs that are otherwise alike are of one method, unless a game has two crops."""
    alike: dict[str, list[tuple[Tree, str]]] = defaultdict(list)
    for config, game in zip(configs, games, strict=True):
        if "env.crop" in config:
            alike[json.dumps(config | {"env.crop": None}, sort_keys=True)].append((config, game))
    for runs in alike.values():
        crops = {(game, *config["env.crop"]) for config, game in runs}
        if len(crops) == len({game for _, game in runs}):
            largest = max(config["env.crop"] for config, _ in runs)
            for config, _ in runs:
                config["env.crop"] = largest


def _sources(config: Tree) -> dict[str, str]:
    """The other runs that it learns from."""
    found = {}
    if sources := config.get("offline.runs"):
        mode = "offline" if config["offline.updates"] is None else f"warm-start({config['offline.updates']})"
        found[mode] = "+".join(sorted({_without_seed(PurePath(source)) for source in sources}))
        found |= {key: json.dumps(x) for key, x in config.items() if key.startswith("offline.episodes.")}
    if parent := config.get("start_from"):
        path, version = split_start(parent)
        found["from"] = _without_seed(PurePath(path)) + f":{version}" * (version != "best")
    return found


def _without_seed(run: PurePath) -> str:
    """Names that differ only in a last number count as seeds. A study's names have the seed and game."""
    if "=" not in run.name:
        return re.sub(r"[-_]?[0-9]+$", "", run.name) or run.parent.name
    words = [word for word in run.name.split(",") if not word.startswith(("seed=", "env.id="))]
    return f"{run.parent.name}/{','.join(words)}".rstrip("/")


def _add_newer_keys(configs: Sequence[Tree]) -> None:
    """A key that is newer than a run had its default there."""
    seen: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for config in configs:
        for key, value in config.items():
            seen[config["agent"]][key].append(value)
    for config in configs:
        for key, values in seen[config["agent"]].items():
            if key not in config and not _FREE_KEY.search(key):
                for default in _default(config["agent"], key, seen[config["agent"]]):
                    config[key] = next((value for value in values if value == default), default)  # 0 is 0.0.


def _default(agent: str, key: str, keys: Collection[str]) -> list[Any]:
    """Empty if it is unknown. Only a key of a single algorithm needs that agent's file, and so torch."""
    if key in (shared := _defaults_of(QSettings)):
        return [shared[key]]
    bases = [agent] if agent in AGENTS else [name for name in AGENTS if _seems_to_extend(name, keys)]
    trees = [_defaults_of(AGENTS[name]) for name in bases]
    found = [tree[key] for tree in trees if key in tree]
    return found[:1] if all(value == found[0] for value in found) else []


def _seems_to_extend(built_in: str, keys: Collection[str]) -> bool:
    """A user's agent with these keys. It may lack a few, if all its runs are of earlier releases."""
    own = _defaults_of(AGENTS[built_in]).keys() - _defaults_of(AgentSettings).keys()
    own = {key for key in own if not _FREE_KEY.search(key)}
    return len(own & {*keys}) > _MOST_KEYS * len(own)


@functools.cache
def _defaults_of(kind: type[BaseModel]) -> Tree:
    tree = {}
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            tree[name] = _defaults_of(field.annotation)
            if not field.is_required():
                tree[name] = tree[name] | flatten(field.default.model_dump(mode="json"))
        elif not field.is_required():
            tree[name] = to_jsonable_python(field.get_default(call_default_factory=True))
    return flatten(tree)
