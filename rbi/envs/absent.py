"""What stands in for the environment where there is only data."""

from typing import Any

import gymnasium

from rbi.config.settings import EnvSettings
from rbi.envs import declared
from rbi.errors import UsageError
from rbi.spaces.description import Spaces


class OnlySpaces(gymnasium.Env[Any, Any]):
    """Enough for a `Translator`."""

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.observation_space = observation_space
        self.action_space = action_space

    @classmethod
    def of(cls, spaces: Spaces) -> "OnlySpaces":
        return cls(declared.observation_space(spaces), declared.action_space(spaces))


def spaces_of_data(settings: EnvSettings, stored: Spaces | None) -> Spaces:
    if stored is None:
        raise UsageError("With env.id=none, the spaces come from stored data. Give --data RUN.")
    return stored.model_copy(update={"frame_stack": settings.frame_stack or (4 if stored.png else 1)})


def require_env(settings: EnvSettings) -> None:
    if settings.is_absent:
        raise UsageError(
            "This run has no environment (env.id=none), so nothing can be played, evaluated or re-simulated. "
            "`rbi eval RUN env.id=ID` plays a run's weights in one with the same spaces."
        )
