"""Rainbow's settings. The defaults are at the paper's scale."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from rbi.agents.settings import DoubleQSettings
from rbi.config.settings import SWITCH_WORDS
from rbi.config.sources import merge

_PAPER_N_STEP = 3


class RainbowSettings(DoubleQSettings):
    implementation: ClassVar[str] = "rbi.agents.rainbow.agent:Rainbow"
    defaults: ClassVar[dict[str, Any]] = merge(
        DoubleQSettings.defaults,
        {
            "batch_size": 32,
            "gradient_clip": 10,
            "target_updates": 2000,
            "exploration": {"kind": "schedule", "duration": 15_625, "unit": "updates", "random_warmup": 0},
            "player": {"envs": 1},
            "replay": {
                "steps": 1_000_000,
                "min_steps": 20_000,
                "samples_per_step": 8,
                "priority_exponent": 0.5,
                "importance_exponent": 0.4,
                "importance_exponent_end": 1,
                "importance_updates": 12_500_000,
            },
        },
    )

    dueling: bool = Field(True, description="Separate value and advantage branches.")
    prioritised: bool = Field(True, description="false samples uniformly, with no importance weights.")
    noisy: bool = Field(True, description="Explore by noise in the head's weights, in place of epsilon.")
    noise_scale: float = Field(0.5, gt=0, description="The noise starts at this over the root of the fan-in.")
    categorical: bool = Field(True, description="Learn each return's distribution, not only its mean.")
    atoms: int = Field(51, ge=2, le=1024, description="Values that the distribution can take.")
    v_min: float = Field(-10, description="The lowest of them.")
    v_max: float = Field(10, description="The highest of them.")

    @model_validator(mode="before")
    @classmethod
    def _n_step_is_a_switch_too(cls, values: Any) -> Any:
        if isinstance(values, dict) and (word := str(values.get("n_step")).lower()) in SWITCH_WORDS:
            return {**values, "n_step": _PAPER_N_STEP if SWITCH_WORDS[word] else 1}
        return values

    @model_validator(mode="after")
    def _the_distribution_is_possible(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min ({self.v_min:g}) must be below v_max ({self.v_max:g})")
        for key in ("rescale", "relative_priority"):
            if self.categorical and getattr(self, key):
                raise ValueError(f"{key} applies to scalar values only, so it needs categorical=false")
        return self
