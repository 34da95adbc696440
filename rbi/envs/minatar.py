"""MinAtar's games. The package is under the GPL, and so is an optional extra."""

import importlib
from typing import Any

import gymnasium

from rbi.errors import UsageError

PREFIX = "MinAtar/"
DEFAULT_STICKINESS = 0.1


class _IndependentEpisodes(gymnasium.Wrapper):
    """MinAtar's sticky action outlives a reset, so an episode would not re-simulate alone."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.get_wrapper_attr("game").last_action = 0
        return super().reset(seed=seed, options=options)


def make(env_id: str, **kwargs: Any) -> gymnasium.Env:
    if not any(name.startswith(PREFIX) for name in gymnasium.registry):
        try:
            importlib.import_module("minatar.gym").register_envs()
        except ModuleNotFoundError:
            raise UsageError(
                "env.id: MinAtar is an optional extra. Install it: pip install 'rbi[minatar]'"
            ) from None
    return _IndependentEpisodes(gymnasium.make(env_id, **kwargs))
