"""Settings that several agents share."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from rbi.agents import keys
from rbi.config.section import Section
from rbi.config.settings import Settings
from rbi.config.sources import merge
from rbi.errors import UsageError
from rbi.nn.settings import NetworkSettings
from rbi.rl.window import Window
from rbi.spaces.description import MOST_COMBINATIONS, Spaces


class ExplorationSettings(Section):
    kind: Literal["ladder", "schedule"] = Field(
        "ladder",
        description="ladder: a fixed epsilon per environment. schedule: one falling epsilon for all.",
    )
    ladder_base: float = Field(0.4, ge=0, le=1, description="The ladder's largest epsilon.")
    ladder_spread: float = Field(7, ge=0, description="Its smallest is ladder_base ** (1 + ladder_spread).")
    gate: Literal["mean", "p90"] | None = Field(
        "mean", description="On the ladder, explore only past a share of this evaluation score. null: always."
    )
    start: float = Field(1.0, ge=0, le=1, description="The schedule's first epsilon.")
    end: float = Field(0.01, ge=0, le=1, description="The schedule's last epsilon.")
    duration: int = Field(1_000_000, ge=1, description="The schedule's length.")
    unit: Literal["steps", "updates"] = Field("steps", description="What duration counts.")
    hold: int = Field(1, ge=1, le=10_000, description="A random action is held for up to this many steps.")
    random_warmup: int = Field(
        2500, ge=0, description="Act at random until the weights have this many updates."
    )


def check_value_range(v_min: float, v_max: float) -> None:
    if v_min >= v_max:
        raise ValueError(f"v_min ({v_min:g}) must be below v_max ({v_max:g})")


class HistogramSettings(Section):
    bins: int | None = Field(
        None,
        ge=2,
        le=1024,
        description="Learn each value as a histogram with this many bins. null: a number.",
    )
    v_min: float = Field(-10, description="The centre of the lowest bin, in the network's units.")
    v_max: float = Field(10, description="The centre of the highest bin.")
    sigma: float = Field(0.75, ge=0.01, le=100, description="How far a target is spread, in bins.")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of what a head gives for one action."""
        return (self.bins,) if self.bins else ()

    @model_validator(mode="after")
    def _the_range_is_not_empty(self) -> Self:
        check_value_range(self.v_min, self.v_max)
        return self


class MunchausenSettings(Section):
    alpha: float = Field(0, ge=0, lt=1, description="How much the gap between actions is widened. 0: none.")
    tau: float = Field(
        0.03, ge=1e-6, le=1e6, description="The temperature of the soft maximum, in reward units."
    )


class AgentSettings(Settings):
    implementation: ClassVar[str]
    """The agent's class, as `module:name`, where `agent` does not name it."""
    action_kind: ClassVar[str] = "discrete"
    """Or "continuous", "either" of those two, or "any", which takes in "multi_discrete"."""
    needs_data: ClassVar[bool] = False
    """Set by an offline agent, which has nothing to learn without `offline.runs`."""

    gamma: keys.Discount = 0.99
    reward_clip: keys.RewardClip = None
    reward_scale: float = Field(1.0, gt=0, description="Multiplies the training reward, after the clip.")
    life_cut: keys.LifeCut = False
    termination_reward: float = Field(0.0, description="Added where a return ends, unless a cap ended it.")
    input_scaling: Literal["statistics", "bounds"] | None = Field(
        None,
        description="What scales vectors and float images: the data's statistics, or the declared bounds. "
        "null: statistics, unless the weights began with bounds.",
    )
    lr: keys.LearningRate = 1e-4
    adam_eps: keys.AdamEps = 1e-3
    gradient_clip: keys.GradientClip = 40

    @model_validator(mode="after")
    def _clip_range_is_not_empty(self) -> Self:
        if self.reward_clip and self.reward_clip[0] >= self.reward_clip[1]:
            raise ValueError(f"reward_clip {list(self.reward_clip)} is empty: its min must be below its max")
        return self

    @model_validator(mode="after")
    def _can_learn_from_others(self) -> Self:
        if self.offline.runs and self.on_policy_lag is not None:
            raise ValueError(f"{self.agent} is on-policy, so it cannot learn from offline.runs")
        return self

    @property
    def window(self) -> Window:
        """What it trains on. This is one transition."""
        return Window(burn_in=0, length=1, look_ahead=1, period=1)

    @property
    def on_policy_lag(self) -> int | None:
        """Set by an on-policy agent: each window is used once, and only within this many snapshots."""
        return None

    @property
    def trained_fields(self) -> tuple[str, ...]:
        """Those of its recorded fields that its loss reads, and so that other runs' data must have."""
        return ()

    @property
    def keys_behind_fields(self) -> tuple[str, ...]:
        """Settings that give `trained_fields` their meaning, and so that those runs must share."""
        return ()

    def check_ranks(self, ranks: int) -> None:
        """Each rank of the learner trains on an equal part of each batch."""
        shared = {"batch_size": self.batch_size}
        if self.on_policy_lag is not None:  # Else the ranks with more streams would let some go stale.
            shared["player.envs"] = self.player.envs
        for key, value in shared.items():
            if value % ranks:
                raise UsageError(f"{key} ({value}) must be a multiple of the learner's {ranks} ranks.")
        if ranks > 1 and self.learner.device.startswith("cuda:"):
            raise UsageError(
                f"learner.device={self.learner.device} would put every rank on one GPU. Use cuda."
            )

    def check_spaces(self, spaces: Spaces) -> None:
        if spaces.action_kind == "multi_discrete" and self.action_kind in ("discrete", "either"):
            raise UsageError(
                f"Agent {self.agent} chooses among the combinations of an action's parts, and takes up to "
                f"{MOST_COMBINATIONS:,}. The {spaces.action_size} parts of {self.env.id} have more. "
                "Agent ppo takes any number."
            )
        if self.action_kind not in (spaces.action_kind, "either", "any"):
            raise UsageError(
                f"Agent {self.agent} needs a {self.action_kind} action space, "
                f"but {self.env.id} has a {spaces.action_kind} one."
            )


class BuiltInSettings(AgentSettings):
    """What the built-in agents and their subclasses have beyond a user's own."""

    weight_decay: keys.WeightDecay = 0.0

    @field_validator("*", mode="before")
    @classmethod
    def _one_key_leaves_its_sections_other_defaults(cls, value: Any, info: ValidationInfo) -> Any:
        default = cls.model_fields[str(info.field_name)].default
        if isinstance(default, Section) and isinstance(value, dict | None):
            return merge(default.model_dump(exclude_unset=True), value or {})
        return value


class ValueSettings(BuiltInSettings):
    """What every agent that learns Q must set."""

    n_step: keys.NSteps
    rescale: keys.Rescale
    huber: keys.Huber
    target_updates: keys.TargetUpdates
    relative_priority: keys.RelativePriority
    network: NetworkSettings
    exploration: ExplorationSettings

    @property
    def window(self) -> Window:
        return Window(burn_in=0, length=1, look_ahead=self.n_step, period=1)

    @model_validator(mode="after")
    def _every_step_is_trained_on(self) -> Self:
        window = self.window
        if window.period > window.length:
            raise ValueError(
                f"period ({window.period}) exceeds length ({window.length}), which would skip steps"
            )
        return self


class QSettings(ValueSettings):
    """What a `QAgent` has beyond those. All of it is off by default."""

    histogram: HistogramSettings = HistogramSettings()
    munchausen: MunchausenSettings = MunchausenSettings()
    conservative_penalty: float = Field(
        0, ge=0, le=1e6, description="Lowers the values of actions that the data lacks (CQL). 0: none."
    )
    lr_end: keys.LearningRateEnd = None
    lr_updates: keys.LearningRateUpdates = 1_000_000
