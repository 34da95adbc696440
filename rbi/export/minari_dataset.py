"""Stored episodes as a Minari data set."""

import importlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from rbi.config.settings import EnvSettings
from rbi.config.validation import validate_section
from rbi.envs import declared
from rbi.envs.spec import evaluation_env, spec_of
from rbi.errors import UsageError
from rbi.export.destination import import_extra, make_folder
from rbi.inspect.declared import declared_spaces
from rbi.inspect.episode import Episode
from rbi.spaces.description import ACTION_MASK, Spaces
from rbi.spaces.packing import Packing
from rbi.store.run import Run
from rbi.store.shard import INFO_PREFIX

OWN_METADATA = "rbi"
"""The key under which a data set has its run's `env` settings, of which a spec cannot say all."""
LIFE_LOST = "life_lost"
"""The key of `infos` for that field."""
ESCAPED_SLASH = "%2F"

_ID = re.compile(r"([A-Za-z0-9_-]{2,}/)*[A-Za-z0-9_-]+-v[0-9]+")
_BATCH_BYTES = 64 << 20


def default_id(run: Run) -> str:
    return f"rbi/{re.sub(r'[^A-Za-z0-9_-]', '_', run.path.resolve().name)}-v0"


def check_destination(root: Path, dataset_id: str) -> None:
    if not _ID.fullmatch(dataset_id):
        raise UsageError(f"'{dataset_id}' is no Minari id. One looks like rbi/pong-v0.")
    if (root / dataset_id).exists():
        raise UsageError(f"{root / dataset_id} exists already. Choose another --id, or delete it.")
    for module in ("minari", "h5py"):
        import_extra(module, "minari", "A Minari data set")


def stored_form_if_other(spaces: Spaces) -> str | None:
    """In words, if the environment is known to declare other spaces."""
    stored = spaces.undeclared()
    forms = [(each.observation_form, declared.action_space(each)) for each in (spaces, stored)]
    return None if forms[0] == forms[1] else "with flat float32 vectors, one-hot states and channels last"


def write_minari(
    run: Run,
    episodes: Sequence[Episode],
    root: Path,
    dataset_id: str,
    on_progress: Callable[[int], None],
    env_terms: bool = False,
) -> None:
    """`root` is what MINARI_DATASETS_PATH must name for `minari.load_dataset(dataset_id)`.

    Without `env_terms`, observations and the shape of actions are as an exported policy has them.
    """
    check_destination(root, dataset_id)
    minari = importlib.import_module("minari")
    make_folder(root)
    spaces = declared_spaces(run) if env_terms else run.spaces.undeclared()
    env = validate_section(run.manifest.config["env"], EnvSettings, "env.", str(run.path))
    state = run.spaces.wrapper_state
    os.environ["MINARI_DATASETS_PATH"] = str(root.absolute())  # Minari takes no argument for it.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # It asks for an author, an email and a link.
            dataset = minari.create_dataset_from_buffers(
                dataset_id,
                [],
                observation_space=_for_hdf5(declared.observation_space(spaces)),
                action_space=declared.action_space(spaces),
                algorithm_name=f"rbi {run.manifest.config['agent']}",
                description=_description(run, env_terms),
                jpeg_encoding=False,  # Its default is lossy.
            )
            own = {"env": env.model_dump(mode="json"), "wrapper_state": state.model_dump(mode="json")}
            # Given to the function above, a spec would be built, which runs the environment's code.
            spec = {} if env.is_absent else {"env_spec": spec_of(env, state).to_json()}
            if run.manifest.imported and (keys := run.manifest.imported.evaluation_env):
                own["evaluation_env"] = keys
                spec["eval_env_spec"] = spec_of(evaluation_env(env, keys), state).to_json()
            dataset.storage.update_metadata({OWN_METADATA: own, **spec})
            batch = []
            size = 0
            for done, episode in enumerate(episodes, 1):
                batch.append(
                    minari.data_collector.EpisodeBuffer(**_arrays_of(episode, spaces, env.action_mask))
                )
                size += len(episode.observations) * sum(part.bytes for part in run.spaces.parts)
                if size >= _BATCH_BYTES or done == len(episodes):
                    dataset.update_dataset_from_buffer(batch)
                    batch = []
                    size = 0
                on_progress(done)
    except BaseException:
        shutil.rmtree(root / dataset_id, ignore_errors=True)
        raise


def _arrays_of(episode: Episode, spaces: Spaces, mask_key: str | None) -> dict[str, Any]:
    steps = len(episode.observations) - 1  # Minari needs the observation after each step.
    fields = episode.window(0, steps)  # `episode.fields` would keep them all in memory.
    terminations, truncations = fields["terminated"], fields["truncated"].copy()
    truncations[-1] |= not terminations[-1]
    infos = {  # Minari's first entry is the reset's, which is not stored.
        name.removeprefix(INFO_PREFIX): np.insert(values, 0, np.nan)
        for name, values in fields.items()
        if name.startswith(INFO_PREFIX)
    }
    if fields["life_lost"].any():
        infos[LIFE_LOST] = np.insert(fields["life_lost"], 0, False)
    if mask_key:
        infos[mask_key] = _by_part(episode.window(0, steps + 1)[ACTION_MASK], spaces)
    return {
        "seed": episode.seed if episode.whole else None,
        "observations": _for_hdf5(Packing(spaces).restore(episode.observations.packed(slice(None)))),
        "actions": spaces.env_actions(fields["action"], shaped=True),
        "rewards": fields["reward"],
        "terminations": terminations,
        "truncations": truncations,
        "infos": _for_hdf5(infos),
    }


def _by_part(masks: np.ndarray, spaces: Spaces) -> np.ndarray:
    """As environments give them: a value for each choice of each part, and not for each combination."""
    if not (spaces.discrete and spaces.action_parts):
        return masks
    grid = masks.reshape(-1, *spaces.action_parts)
    axes = range(1, grid.ndim)
    return np.concatenate([grid.any(tuple(other for other in axes if other != axis)) for axis in axes], 1)


def _description(run: Run, env_terms: bool) -> str:
    env = run.manifest.config["env"]
    remarks = ["with raw rewards"]
    if env["id"].startswith("ALE/"):
        remarks.append(f"rbi's preprocessing and sticky actions of {env.get('sticky_actions', 0):g}")
    elif not (env_terms and run.spaces.env_observation_space):
        remarks.append("observations as rbi stores them")
    if (repeat := env.get("action_repeat", 1)) > 1:
        remarks.append(f"each action taken {repeat} times")
    arguments = {key: env[key] for key in ("kwargs", "wrappers") if env.get(key)}
    return f"{env['id']}{f' {json.dumps(arguments)}' if arguments else ''}, {', '.join(remarks)}."


def _for_hdf5(nested: Any) -> Any:
    """Observations or their space, with names that it can hold. To HDF5, a slash is a group."""
    if isinstance(nested, dict | gym_spaces.Dict):
        return type(nested)(
            [(str(key).replace("/", ESCAPED_SLASH), _for_hdf5(each)) for key, each in nested.items()]
        )
    return type(nested)(map(_for_hdf5, nested)) if isinstance(nested, tuple | gym_spaces.Tuple) else nested
