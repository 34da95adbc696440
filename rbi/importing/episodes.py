"""Checks an episode in Minari's form, and converts it to the fields that a player would have recorded."""

import itertools
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from rbi.config.settings import MOST_INFO_KEYS, EnvSettings
from rbi.envs.absent import OnlySpaces
from rbi.envs.info import InfoReader, look_up, names_in
from rbi.envs.masks import NoActionError, as_mask, find_mask, likely_masks
from rbi.envs.results import UnfitValueError, as_flag, as_reward, brief
from rbi.envs.spaces import Translator
from rbi.errors import suggestion
from rbi.export.minari_dataset import LIFE_LOST
from rbi.spaces.description import ACTION_MASK
from rbi.store.shard import INFO_PREFIX, SEED_LIMIT, Ending

_NEEDED = ("observations", "actions", "rewards", "terminations")
_OPTIONAL = ("truncations", "infos", "seed", "options", "id")
_ROUNDING = 1e-5  # An action that is this little beyond its bounds, in half-widths, lies on them.
_MOST_NAMES = 10
_MISCOUNTED = object()  # Stands for the values of an info that has no entry for each step.


class Given(NamedTuple):
    """An episode of T steps whose lengths agree."""

    observations: list[Any]  # T + 1
    actions: Any  # T
    rewards: Any
    terminations: Any
    truncations: Any
    infos: list[Mapping[str, Any]]  # T + 1. The first is the reset's.
    seed: Any
    options: Any

    @classmethod
    def of(cls, episode: Any, observation_space: gymnasium.Space) -> "Given":
        """From a dictionary, or from the attributes of such as Minari's `EpisodeData`."""
        keys = (*_NEEDED, *_OPTIONAL)
        if not isinstance(episode, Mapping):
            episode = {key: getattr(episode, key) for key in keys if hasattr(episode, key)}
        for key in episode:
            if key not in keys:
                raise UnfitValueError(f"the unknown key {key!r}.{suggestion(str(key), keys)}")
        for key in _NEEDED:
            if episode.get(key) is None:
                raise UnfitValueError(f"no '{key}'. Each episode needs {', '.join(_NEEDED)}")
        if not (steps := _length(episode["actions"], "actions")):
            raise UnfitValueError("no step")
        truncations = np.zeros(steps, bool) if episode.get("truncations") is None else episode["truncations"]
        columns = {**{key: episode[key] for key in _NEEDED[1:]}, "truncations": truncations}
        for key, values in columns.items():
            if _length(values, key) != steps:
                raise UnfitValueError(f"{steps} actions, but {len(values)} {key}")
        observations = _each_observation(episode["observations"], observation_space, steps)
        infos = _each_info(episode.get("infos"), steps)
        return cls(
            observations, **columns, infos=infos, seed=episode.get("seed"), options=episode.get("options")
        )

    def numeric_info_keys(self) -> list[str]:
        """Those that have one number at its first or its last step."""
        found = {
            name: look_up(info, name) for info in (self.infos[1], self.infos[-1]) for name in names_in(info)
        }
        return [
            name
            for name, value in found.items()
            if isinstance(value, numbers.Real | np.bool_) and name != LIFE_LOST
        ][:MOST_INFO_KEYS]


def _has_entries(values: Any) -> bool:
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return is_sized and not isinstance(values, Mapping | str | bytes)


def _length(values: Any, name: str) -> int:
    if not _has_entries(values):
        raise UnfitValueError(f"{brief(values)} for its {name}, where it needs an entry for each step")
    return len(values)


def _each_observation(values: Any, space: gymnasium.Space | None, steps: int) -> list[Any]:
    """A Dict's or Tuple's may be a list of whole observations, or a dictionary or tuple of arrays."""
    if isinstance(space, gym_spaces.Dict) and isinstance(values, Mapping):
        parts = [_each_observation(values[key], space.get(key), steps) for key in values]
        return [{key: part[row] for key, part in zip(values, parts, strict=True)} for row in range(steps + 1)]
    if isinstance(space, gym_spaces.Tuple) and isinstance(values, tuple) and len(values) == len(space):
        parts = [_each_observation(part, inner, steps) for part, inner in zip(values, space, strict=True)]
        return list(zip(*parts, strict=True))
    if _length(values, "observations") != steps + 1:
        raise UnfitValueError(
            f"{steps} actions and {len(values)} observations. It needs {steps + 1}: one before each action, "
            "and the one after the last. If that step terminated, any may stand in for it"
        )
    return list(values)


def _each_info(infos: Any, steps: int) -> list[Mapping[str, Any]]:
    """From a list of dictionaries, or a dictionary of lists. With T entries, the reset's is missing."""
    if infos is None:
        return [{}] * (steps + 1)
    if not isinstance(infos, Mapping):
        if _length(infos, "infos") not in (steps, steps + 1) or not all(
            isinstance(x, Mapping) for x in infos
        ):
            raise UnfitValueError(f"infos that are not {steps} or {steps + 1} dictionaries")
        return [{}, *infos][-steps - 1 :]
    rows: list[dict[str, Any]] = [{} for _ in range(steps + 1)]
    for key, values in infos.items():
        if isinstance(values, Mapping):
            values = _each_info(values, steps)
        elif not _has_entries(values) or len(values) not in (steps, steps + 1):
            values = [_MISCOUNTED] * steps
        for row, value in zip(rows[-len(values) :], values, strict=True):
            row[key] = value
    return rows  # type: ignore[return-value]


class Converted(NamedTuple):
    """Each array has T + 1 rows."""

    observations: np.ndarray
    fields: dict[str, np.ndarray]
    scores: np.ndarray
    ending: Ending
    seed: int | None


class Converter:
    """Raises UnfitValueError with what an episode has. What is only odd becomes a remark."""

    def __init__(self, env: OnlySpaces, settings: EnvSettings) -> None:
        self._env = env
        self._settings = settings
        self._translator = Translator(env, settings)
        self.spaces = self._translator.spaces
        self.remarks = self._translator.remarks
        self._remark = self._translator.remark
        self._info_reader = InfoReader(settings, 1)
        self._other_info_keys: dict[str, None] = {}

    def notes(self) -> Iterator[str]:
        """On what the episodes so far had, and the run lacks."""
        yield from self._translator.guesses
        if self._translator.left_out:
            yield f"the observation's text is left out: {', '.join(self._translator.left_out)}"
        if names := list(self._other_info_keys):
            more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
            yield (
                f"these infos are left out: {', '.join(map(repr, names[:_MOST_NAMES]))}{more}. "
                "env.info_keys can name any that has one number for each step"
            )

    def convert(self, given: Given) -> Converted:
        steps = len(given.actions)
        fields = {
            "action": self._actions(given.actions),
            "reward": np.array(_at_each_step(as_reward, given.rewards)),
            "terminated": self._flags(given.terminations, "terminations"),
            "truncated": self._flags(given.truncations, "truncations"),
            "life_lost": _lives_lost(given.infos),
            "weights_version": np.zeros(steps, np.int32),
        }
        fields = {name: np.concatenate([each, np.zeros_like(each[:1])]) for name, each in fields.items()}
        terminated, truncated, last = fields["terminated"], fields["truncated"], steps - 1
        if len(early := np.flatnonzero((terminated | truncated)[:last])):
            raise UnfitValueError(f"an ending at step {early[0]}, though it goes on until step {last}")
        if not (terminated[last] or truncated[last]):
            truncated[last] = True
            self._remark(
                "ending", "a last step that neither terminated nor truncated. It counts as truncated"
            )
        if self._settings.action_mask:
            fields[ACTION_MASK] = self._masks(given, fields)
        elif not self.spaces.continuous:
            for key in likely_masks(self._env, given.observations[0], given.infos[0], self.spaces):
                self._remark(
                    "mask", f"what seems to be an action mask. To use it, give env.action_mask={key}"
                )
        observations = _at_each_step(
            self._translator.observation, given.observations, [False] * steps + [terminated[last]]
        )
        return Converted(
            np.stack(observations),
            fields | self._infos(given.infos),
            fields["reward"].cumsum(),
            "terminated" if terminated[last] else "truncated",
            self._seed(given),
        )

    def _flags(self, values: Any, name: str) -> np.ndarray:
        return np.array(_at_each_step(lambda value: as_flag(value, name, self._remark), values))

    def _actions(self, given: Any) -> np.ndarray:
        spaces, space = self.spaces, self._env.action_space
        try:
            values = np.asarray(given)
            if values.dtype.kind not in "biuf":
                raise TypeError
        except (TypeError, ValueError):
            raise UnfitValueError(f"the actions {brief(given)}, which are no array of numbers") from None
        shape = space.shape or ()
        if [side for side in values.shape[1:] if side != 1] != [side for side in shape if side != 1]:
            raise UnfitValueError(f"actions of shape {values.shape[1:]}, where their space has {shape}")
        flat = values.reshape(len(values), -1).astype(float)
        stored = (
            spaces.from_bounds(flat) if spaces.continuous else flat - np.ravel(getattr(space, "start", 0))
        )
        fits = np.isfinite(flat)
        if not spaces.continuous:
            fits = (stored == np.floor(stored)) & (stored >= 0)
            fits &= stored < (spaces.action_parts or spaces.action_size)
        if len(wrong := np.flatnonzero(~fits.all(1))):
            raise UnfitValueError(f"the action {brief(values[wrong[0]])} at step {wrong[0]}, outside {space}")
        if not spaces.continuous:
            whole = stored.astype(np.int64)
            return spaces.from_parts(whole) if spaces.action_parts else whole[:, 0]
        if (beyond := np.abs(stored).max(1)).max() > 1 + _ROUNDING:
            action = brief(values[beyond.argmax()])
            self._remark("bounds", f"the action {action}, outside {space}. Such actions are clipped")
        return stored.clip(-1, 1).astype(np.float32)

    def _masks(self, given: Given, fields: dict[str, np.ndarray]) -> np.ndarray:
        def mask_of(observation: Any, info: Mapping[str, Any]) -> np.ndarray:
            info = {key: value for key, value in info.items() if value is not _MISCOUNTED}
            return as_mask(
                find_mask(self._settings.action_mask or "", self._env, observation, info), self.spaces
            )

        masks = _at_each_step(mask_of, given.observations[:-1], given.infos[:-1])
        if len(wrong := np.flatnonzero(self.spaces.masked_out(fields["action"][:-1], np.stack(masks)))):
            action = brief(given.actions[wrong[0]])
            raise UnfitValueError(f"the action {action} at step {wrong[0]}, which its mask forbids")
        try:
            masks.append(mask_of(given.observations[-1], given.infos[-1]))
        except NoActionError as error:
            if not fields["terminated"][-2]:  # As in a player: no action's value could stand for the rest.
                self._remark("last mask", f"a truncated last step and {error}. That counts as terminated")
            fields["terminated"][-2] = True
            masks.append(np.ones_like(masks[0]))
        return np.stack(masks)

    def _infos(self, infos: list[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        keys = self._settings.info_keys
        used = {*keys, self._settings.action_mask, LIFE_LOST}
        names = itertools.chain(names_in(infos[1]), names_in(infos[-1]))
        self._other_info_keys |= dict.fromkeys(name for name in names if name not in used)
        values = np.full((len(infos), len(keys)), np.nan)
        for step, info in enumerate(infos[1:] if keys else ()):
            found = {key: look_up(info, key) for key in keys}
            for key in [key for key in keys if found[key] is _MISCOUNTED]:
                self._remark(f"info {key}", f"the info {key!r}, but no entry for each step. It is NaN there")
                del found[key]
            # An array has no gaps, so NaN stands where a step had no value.
            self._info_reader.read(0, {k: x for k, x in found.items() if not _is_nan(x)})
            values[step] = self._info_reader.take(np.zeros(1, int))[0]
        return {INFO_PREFIX + key: column for key, column in zip(keys, values.T, strict=True)}

    def _seed(self, given: Given) -> int | None:
        if given.seed is None:
            return None
        if not isinstance(given.seed, numbers.Integral) or given.seed < 0:
            raise UnfitValueError(f"the seed {brief(given.seed)}, which is no whole number from 0 on")
        fate = "Such an episode is stored with no seed, and cannot be re-simulated"
        if not isinstance(given.options, Mapping | None):
            raise UnfitValueError(f"the options {brief(given.options)}, which are no dictionary")
        if any(key != "minari_autoseed" for key in given.options or ()):
            self._remark("options", f"options for its reset. {fate}")
        elif int(given.seed) >= SEED_LIMIT:
            self._remark("seed", f"a seed of 2^64 or more. {fate}")
        else:
            return int(given.seed)
        return None


def _at_each_step(function: Any, *columns: Any) -> list[Any]:
    results: list[Any] = []
    try:
        results.extend(map(function, *columns))
    except UnfitValueError as error:
        raise UnfitValueError(f"at step {len(results)} {error}") from None
    return results


def _lives_lost(infos: list[Mapping[str, Any]]) -> np.ndarray:
    def lost(before: Mapping[str, Any], info: Mapping[str, Any]) -> bool:
        was, now = before.get("lives"), info.get("lives")
        fell = isinstance(was, numbers.Real) and isinstance(now, numbers.Real) and now < was
        return bool(fell or np.any(info.get(LIFE_LOST)))

    return np.array([lost(*pair) for pair in itertools.pairwise(infos)])


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))
