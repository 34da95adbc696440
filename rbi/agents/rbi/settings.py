"""RBI's settings. The defaults are at the paper's scale."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from rbi.agents.settings import SequenceSettings, ValueSettings
from rbi.config.sources import merge


class RBISettings(ValueSettings):
    implementation: ClassVar[str] = "rbi.agents.rbi.agent:RBI"
    defaults: ClassVar[dict[str, Any]] = merge(
        ValueSettings.defaults,
        {
            "batch_size": 128,
            "gradient_clip": None,
            "relative_priority": True,
            "env": {"training_max_frames": 50_000},
            "replay": {"priority_exponent": 0.5, "importance_exponent": 0.5},
        },
    )

    c_min: float = Field(0.1, ge=0, le=1, description="An action keeps at least this times its probability.")
    c_max: float = Field(2.0, ge=1, le=1e30, description="An action gets at most this times its probability.")
    mix: Literal["greedy", "positive"] = Field(
        "greedy", description="What is mixed in: the best action, or all those with no disadvantage."
    )
    mix_share: float = Field(0.1, ge=0, le=1, description="How much of it.")
    exploration_correction: bool = Field(
        False, description="Weigh down returns that contain actions which only epsilon chose."
    )

    @property
    def trained_fields(self) -> tuple[str, ...]:
        return ("policy", "behaviour_prob") if self.exploration_correction else ("policy",)


class RecurrentRBISettings(SequenceSettings, RBISettings):
    defaults: ClassVar[dict[str, Any]] = merge(
        SequenceSettings.defaults,
        {
            "batch_size": 32,
            "gradient_clip": None,
            "burn_in": 10,
            "length": 30,
            "period": 10,
            "mix": "positive",
            "exploration_correction": True,
        },
    )
