"""What a run keeps of its environment's wrappers, so that every copy of the environment behaves alike."""

from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict

Rule = TypeVar("Rule", bound=BaseModel)

NO_LIMIT = float(np.finfo(np.float32).max)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Statistics(_Record):
    """Flat, with a value for each element, or for each channel of an image."""

    mean: tuple[float, ...]
    variance: tuple[float, ...]

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return ((values - np.array(self.mean)) / np.sqrt(self.variance)).astype(np.float32)


class Scaling(_Record):
    """x -> clip(gain x, low, high), where gain > 0 and low <= 0 <= high."""

    gain: float = 1.0
    low: float = -NO_LIMIT
    high: float = NO_LIMIT

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (self.gain * values.astype(float)).clip(self.low, self.high)

    def then(self, outer: "Scaling") -> "Scaling":
        low, high = np.clip([self.low * outer.gain, self.high * outer.gain], outer.low, outer.high)
        return Scaling(
            gain=self.gain * outer.gain,
            low=low if self.low > -NO_LIMIT else outer.low,
            high=high if self.high < NO_LIMIT else outer.high,
        )


class Normalisers(_Record):
    """What becomes of an environment's NormalizeObservation wrappers, or of its NormalizeReward ones."""

    bypassed: bool = False
    """They let raw values through."""
    clips: tuple[str, ...] = ()
    """The classes outside them that only scale or clip their output, and so are bypassed with them."""
    frozen: tuple[Statistics, ...] = ()
    """If they are not bypassed, what each keeps to, the innermost first."""

    @property
    def carried(self) -> bool:
        return self.bypassed or bool(self.frozen)


class WrapperState(_Record):
    observation: Normalisers = Normalisers()
    reward: Normalisers = Normalisers()
    observation_scaling: Statistics | None = None
    """Stands in for bypassed normalisers, where the networks keep no statistics of their own."""
    reward_scaling: Scaling | None = None
    """Stands in for bypassed normalisers, in training only."""
    not_carried: tuple[str, ...] = ()
    """Other wrappers whose behaviour depends on earlier episodes."""

    def with_reward_scaling(self, rule: Rule) -> Rule:
        """Settings whose `reward_clip` and `reward_scale` do to a raw reward what the wrappers did too."""
        if not (scaling := self.reward_scaling):
            return rule
        own: Any = rule
        limits = np.clip([scaling.low, scaling.high], *(own.reward_clip or (-NO_LIMIT, NO_LIMIT)))
        clip = tuple((limits / scaling.gain).clip(-NO_LIMIT, NO_LIMIT).tolist())
        return rule.model_copy(update={"reward_clip": clip, "reward_scale": own.reward_scale * scaling.gain})

    def scaled_rewards(self, raw: np.ndarray, clip: tuple[float, float] | None) -> np.ndarray:
        """The clip comes first, since `with_reward_scaling` has put it in raw units."""
        clipped = raw.clip(*clip) if clip else raw
        return self.reward_scaling.apply(clipped) if self.reward_scaling else clipped


UNTOUCHED = WrapperState()
