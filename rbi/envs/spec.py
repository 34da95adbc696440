"""Converts between a run's `env` settings and Gymnasium's `EnvSpec`, and builds nothing to do so."""

import dataclasses
import json
import re
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from rbi.config.settings import EnvSettings
from rbi.config.validation import validate_section
from rbi.envs import atari
from rbi.envs.single import make_env
from rbi.errors import UsageError
from rbi.spaces.wrapper_state import UNTOUCHED, WrapperState

_REGISTERED_ID = re.compile(r"([\w.]+:)?[\w./-]+-v[0-9]+")  # No factory can have such a name.
_GYMNASIUMS_WRAPPER = re.compile(r"gymnasium\.wrappers(\.[a-z_]+)?[:.][A-Z]\w*")
_ONLY_WATCH = ("RecordEpisodeStatistics", "RecordVideo", "HumanRendering", "RenderCollection")
_ALWAYS_REGISTERED = ("gymnasium", "rbi")
_NO_TIME_LIMIT = -1  # To gymnasium.make.


def code_named_by(settings: EnvSettings) -> list[str]:
    """What building it would call, beyond a registered environment and Gymnasium's own wrappers."""
    wrappers = [each.id for each in settings.wrappers]
    return [settings.id] * (not _REGISTERED_ID.fullmatch(settings.id)) + [
        name for name in wrappers if not _GYMNASIUMS_WRAPPER.fullmatch(name) or name.endswith(_ONLY_WATCH)
    ]


def settings_from(spec: EnvSpec) -> dict[str, Any]:
    """The keys of `env` that build it again. Raises UsageError if there are none."""
    known = gymnasium.registry.get(spec.id)
    entry_point = spec.entry_point
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else ""
    package = module.partition(".")[0]
    name = f"{package}:{spec.id}" if package and package not in _ALWAYS_REGISTERED else spec.id
    if name == spec.id and atari.parse_id(name):  # By its bare name, it would get rbi's preprocessing.
        name = atari.UNPROCESSED_PREFIX + name
    usual = known.kwargs if known else {}
    wrappers = [each for each in spec.additional_wrappers if each.name not in _ONLY_WATCH]
    if vague := [each.name for each in wrappers if each.kwargs is None]:
        raise UsageError(f"the wrapper {vague[0]} of {spec.id} does not record its arguments")
    try:
        kwargs = {
            key: value
            for key, value in _as_json({k: x for k, x in spec.kwargs.items() if k != "render_mode"}).items()
            if key not in usual or value != _as_json(usual[key])
        }
        listed = [{"id": each.entry_point, "kwargs": _as_json(each.kwargs)} for each in wrappers]
    except (TypeError, ValueError) as error:
        raise UsageError(f"the arguments of {spec.id} or its wrappers cannot be stored: {error}") from None
    if spec.max_episode_steps != (known.max_episode_steps if known else None):
        kwargs["max_episode_steps"] = spec.max_episode_steps or _NO_TIME_LIMIT
    return {"id": name, "kwargs": kwargs, "wrappers": listed}


def evaluation_env(played: EnvSettings, keys: dict[str, Any]) -> EnvSettings:
    """`keys` are from `settings_from`. Each replaces a whole value, so no argument of `played` stays."""
    return validate_section(played.model_dump(mode="json") | keys, EnvSettings, "env.", "the data set")


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, allow_nan=False))


def spec_of(settings: EnvSettings, state: WrapperState) -> EnvSpec:
    """Gymnasium's own where that says it all. Any other needs rbi, whose `rebuild` is its entry point."""
    known = gymnasium.registry.get(settings.id)
    is_plain = settings.action_repeat == 1 and state == UNTOUCHED and not atari.find_rom(settings.id)
    if not (known and is_plain and str(known.entry_point).startswith("gymnasium.envs.")):
        arguments = {"env": settings.model_dump(mode="json"), "state": state.model_dump(mode="json")}
        return EnvSpec("rbi/Rebuilt-v0", f"{__name__}:{rebuild.__name__}", kwargs=arguments)
    kwargs: dict[str, Any] = {**known.kwargs, **settings.kwargs}
    steps = kwargs.pop("max_episode_steps", None) or known.max_episode_steps
    limits = [each for each in (steps, settings.max_frames) if each not in (None, _NO_TIME_LIMIT)]
    paths = [each.id if ":" in each.id else ":".join(each.id.rsplit(".", 1)) for each in settings.wrappers]
    wrappers = tuple(
        WrapperSpec(path.partition(":")[2], path, each.kwargs)
        for path, each in zip(paths, settings.wrappers, strict=True)
    )
    return dataclasses.replace(
        known,
        kwargs=kwargs,
        max_episode_steps=min(limits),
        additional_wrappers=wrappers,
        vector_entry_point=None,
    )


def rebuild(env: dict[str, Any], state: dict[str, Any]) -> gymnasium.Env:
    """Exported data sets name this function, so its name and arguments must stay."""
    settings, kept = EnvSettings.model_validate(env), WrapperState.model_validate(state)
    return _AsStored(make_env(settings, kept), settings.action_repeat, kept)


class _AsStored(gymnasium.Env[Any, Any]):
    """One step for each stored one. gymnasium.make would look for a `Wrapper` in the spec, so it is none."""

    def __init__(self, env: gymnasium.Env, repeat: int, state: WrapperState) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.env = env
        self._repeat = repeat
        self._scaling = state.observation_scaling

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._seen(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return self._seen(observation), total, terminated, truncated, info

    def close(self) -> None:
        self.env.close()

    def _seen(self, observation: Any) -> Any:
        return self._scaling.standardise(observation) if self._scaling else observation
