"""Builds one Gymnasium environment from its id or its factory, and wraps it."""

import copy
import inspect
import warnings
from typing import Any

import gymnasium

from rbi.config import own_code
from rbi.config.settings import EnvSettings
from rbi.envs import atari, atari_rules, minatar, old_gym
from rbi.envs.absent import require_env
from rbi.envs.display import replace_dummy_driver
from rbi.envs.normalisers import apply_state, layers
from rbi.errors import UsageError, suggestion
from rbi.spaces.wrapper_state import UNTOUCHED, WrapperState

gymnasium.register("rbi/Recall-v0", entry_point="rbi.envs.recall:Recall")
gymnasium.register("rbi/DeepSea-v0", entry_point="rbi.envs.deep_sea:DeepSea")


def build_env(settings: EnvSettings, state: WrapperState = UNTOUCHED) -> gymnasium.Env:
    require_env(settings)
    replace_dummy_driver()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        env = _checked(_unwrapped(settings.id, settings.kwargs), "env.id", settings.id)
        for wrapper in settings.wrappers:
            wrap = own_code.import_named(wrapper.id, "env.wrappers")
            try:
                env = _checked(wrap(env, **_arguments(wrap, wrapper.kwargs)), "env.wrappers", wrapper.id)
            except UsageError:
                raise
            except Exception as error:  # The wrapper's own code may raise anything.
                raise UsageError(
                    f"env.wrappers: cannot apply '{wrapper.id}': {own_code.describe(error)}"
                ) from None
    for layer in layers(env)[::-1]:
        if isinstance(layer, gymnasium.wrappers.ClipAction) and layer.action_space is env.action_space:
            env.action_space = layer.env.action_space  # It declares no bounds, and an agent needs them.
    apply_state(env, state)
    return env


def _unwrapped(env_id: str, kwargs: dict[str, Any]) -> Any:
    module, colon, name = env_id.rpartition(":")
    if colon:
        imported = own_code.import_module(module, env_id, "env.id")
        is_factory = name not in gymnasium.registry and hasattr(imported, name.partition(".")[0])
    else:
        is_factory = name not in gymnasium.registry and "." in name and name.replace(".", "").isidentifier()
    try:
        if is_factory:
            factory = own_code.import_named(env_id, "env.id")
            return factory(**_arguments(factory, kwargs))
        make = minatar.make if name.startswith(minatar.PREFIX) else gymnasium.make
        return make(name, **{"disable_env_checker": True, **copy.deepcopy(kwargs)})
    except gymnasium.error.UnregisteredEnv:
        atari_rules.refuse_retired(env_id)
        old_gym.refuse_id(name, env_id)
        known = [known for known in gymnasium.registry if not atari.find_rom(known)] + list(atari.game_ids())
        hint = suggestion(name, [*(n for n in dir(imported) if n[0] != "_"), *known] if colon else known)
        advice = "" if colon else " If a package registers it, write package:Id."
        raise UsageError(f"env.id: unknown environment '{env_id}'.{hint}{advice}") from None
    except UsageError:
        raise
    except gymnasium.error.DependencyNotInstalled as error:
        advice = " Or: pip install 'rbi[mujoco]'" * ("mujoco" in str(error).lower())
        raise UsageError(f"env.id: cannot build '{env_id}': {error}{advice}") from None
    except Exception as error:  # The environment's own code may raise anything.
        old_gym.refuse_entry_point(name, env_id)
        raise UsageError(f"env.id: cannot build '{env_id}': {own_code.describe(error)}") from None


def _arguments(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Copies, which it may change. YAML has no tuples, so a list becomes one where its annotation says so."""
    arguments = copy.deepcopy(kwargs)
    for name, parameter in inspect.signature(function).parameters.items():
        if isinstance(arguments.get(name), list) and str(parameter).partition(":")[2].lower().lstrip(
            " '"
        ).startswith("tuple"):
            arguments[name] = tuple(arguments[name])
    return arguments


def _checked(env: Any, key: str, name: str) -> gymnasium.Env:
    old_gym.refuse_env(env, key, name)
    if not isinstance(env, gymnasium.Env):
        raise UsageError(f"{key}: '{name}' gave a {type(env).__name__}, which is no gymnasium.Env.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise UsageError(f"{key}: '{name}' has no Gymnasium {space}.")
    return env
