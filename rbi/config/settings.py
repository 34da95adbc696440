"""The settings that every agent shares. An agent's own settings extend `Settings`."""

import math
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from rbi.config.section import Section
from rbi.config.slurm import SlurmSettings

STANDARD_STICKINESS = 0.25
MOST_INFO_KEYS = 200
NO_ENV = "none"
"""The `env.id` of a run that has only data."""
IMPORTED = "imported"
"""The `agent` of a run whose episodes were played elsewhere."""
SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

BatchSize = Annotated[int, Field(ge=1, le=1_000_000, description="Windows in one update.")]
Side = Annotated[int, Field(ge=8, le=256)]
Margin = Annotated[int, Field(ge=0, le=256)]

_A_CROWD = 32
_LONGEST_POLLING_INTERVAL = 3.0


def crowding(players: int) -> int:
    """Each look or beat is a request to the file server, so with many players they are this much rarer."""
    return max(1, math.ceil(players / _A_CROWD))


def split_start(start_from: str) -> tuple[str, str]:
    """RUN[:VERSION] gives the run, and best, latest or a number."""
    match = re.fullmatch(r"(.+):(best|latest|[0-9]+)", start_from, re.DOTALL)
    return (match[1], match[2]) if match else (start_from, "best")


class Wrapper(Section):
    id: str = Field(min_length=1, description="Its import path.")
    kwargs: dict[str, JsonValue] = Field({}, description="Its arguments, after the environment.")

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name_or_a_name_with_arguments(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and "id" not in value:
            return next({"id": name, "kwargs": kwargs or {}} for name, kwargs in value.items())
        return {"id": value} if isinstance(value, str) else value


class EnvSettings(Section):
    id: str = Field(
        min_length=1, description="A Gymnasium id, module:Id, or a factory as module:name. none: only --data."
    )
    kwargs: dict[str, JsonValue] = Field({}, description="Arguments for the environment. Not for Atari.")
    wrappers: tuple[Wrapper, ...] = Field(
        (), description="Import paths, or {id, kwargs} each, the innermost first. Not for Atari."
    )
    action_repeat: int = Field(1, ge=1, le=10_000, description="Repeats each action. Not for Atari.")
    action_mask: str | None = Field(
        None,
        min_length=1,
        description="What says which actions are allowed: a key of `info`, a part of a Dict observation, "
        "or a method such as action_masks. Not for Atari.",
    )
    channels_first: bool | None = Field(
        None, description="Whether images are (channels, height, width). null: told from each one's shape."
    )
    rebuild_episodes: int | None = Field(
        None,
        ge=1,
        description="Build an environment anew after this many episodes, if it leaks. Not for Atari.",
    )
    step_timeout_seconds: float | None = Field(
        None, gt=0, description="A step or reset that takes longer counts as hung. null: none does."
    )
    info_keys: tuple[str, ...] = Field(
        (),
        max_length=MOST_INFO_KEYS,
        description="Numbers from each step's `info` to store, such as [success].",
    )
    sticky_actions: float = Field(
        0.0, ge=0, le=1, description="Atari: chance that a frame repeats the last action. true means 0.25."
    )
    noop_max: int = Field(30, ge=0, le=10_000, description="Atari: most no-op frames at the start of a game.")
    full_action_space: bool = Field(
        False, description="Atari: ALE's full set of 18 actions. false: only those that the game uses."
    )
    frame_size: tuple[Side, Side] = Field((84, 84), description="Atari: the height and width of a frame.")
    crop: tuple[Margin, Margin] = Field(
        (0, 0), description="Atari: rows cut off above and below. What is left has frame_size."
    )
    frame_stack: int | None = Field(
        None, ge=1, le=64, description="Observations in one input. null: 4 for PNG frames, else 1."
    )
    max_frames: int = Field(
        108_000, ge=1, description="Truncates an episode. An Atari step is 4 frames, any other action_repeat."
    )
    training_max_frames: int | None = Field(None, ge=1, description="A lower cap for training episodes.")
    score_cap: float | Literal["auto"] | None = Field(
        "auto", description="A score that truncates an episode, or null. auto: 864 for Breakout, else none."
    )
    seed_each_episode: bool = Field(
        True, description="Lets each episode be re-simulated alone. false seeds only the first."
    )

    @classmethod
    def partial(cls, **values: Any) -> "EnvSettings":
        """An agent's defaults, which lack the `id` that each config gives."""
        return cls.model_construct(**values)

    @field_validator("wrappers", "info_keys", mode="before")
    @classmethod
    def _one_needs_no_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or ()

    @field_validator("info_keys")
    @classmethod
    def _info_keys_can_name_columns(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        for key in keys:
            if not (0 < len(key) <= 200 and key.isprintable()):
                raise ValueError(f"a key must have 1 to 200 printable characters, unlike {key[:200]!r}")
        return tuple(dict.fromkeys(keys))

    @model_validator(mode="before")
    @classmethod
    def _sticky_actions_may_be_a_switch(cls, values: Any) -> Any:
        if isinstance(values, dict) and (word := str(values.get("sticky_actions")).lower()) in SWITCH_WORDS:
            return {**values, "sticky_actions": STANDARD_STICKINESS * SWITCH_WORDS[word]}
        return values

    @model_validator(mode="after")
    def _a_masked_action_is_not_repeated(self) -> Self:
        if self.action_mask and self.action_repeat > 1:
            raise ValueError("action_mask needs action_repeat=1, since a repeated action may become illegal")
        return self

    @property
    def is_absent(self) -> bool:
        return self.id == NO_ENV

    def first_changed(self, *keys: str) -> str | None:
        """The first of these keys that is not at its default."""
        return next((key for key in keys if getattr(self, key) != type(self).model_fields[key].default), None)


class StopSettings(Section):
    env_steps: int | None = Field(None, ge=1, description="End after this many published training steps.")
    updates: int | None = Field(None, ge=1, description="End after this many learner updates.")
    minutes: float | None = Field(
        None, gt=0, description="End after this learner time, summed over restarts."
    )
    score: float | None = Field(None, description="End when an evaluation's mean score reaches this.")

    def first_reached(self, env_steps: int, updates: int, seconds: float, score: float | None) -> str | None:
        values = {"score": score, "updates": updates, "minutes": seconds / 60, "env_steps": env_steps}
        for key, value in values.items():
            if value is not None and (limit := getattr(self, key)) is not None and value >= limit:
                return key
        return None


class ProcessSettings(Section):
    device: str = Field("cpu", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N.")
    threads: int | None = Field(None, ge=1, le=1024, description="null: this process's share of the cores.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="Of the built-in image trunk. auto: train in bfloat16 if the GPU or CPU has it.",
    )


class PlayerSettings(ProcessSettings):
    envs: int = Field(16, ge=1, le=4096, description="Environments that one player steps together.")
    shard_steps: int = Field(2500, ge=1, le=1_000_000, description="Publish a shard after this many steps.")
    shard_seconds: float = Field(30, gt=0, description="Publish a shard at this age, however small.")
    reload_steps: int = Field(400, ge=1, description="Steps of each environment between weight reloads.")
    min_free_memory_mb: int = Field(256, ge=0, description="Pause while less memory than this is free.")
    give_up_seconds: float | None = Field(
        600,
        gt=0,
        description="Players and the evaluator job end after this long with no learner. null: never.",
    )


class LearnerSettings(ProcessSettings):
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N.")
    workers: int = Field(0, ge=0, le=256, description="DataLoader workers. 0 is right on two cores.")
    overlap: bool | None = Field(
        None, description="Read priorities one update late, and write weights from a thread. null: on a GPU."
    )
    memory_share: float = Field(0.7, gt=0, le=1, description="Most of the free memory that the replay takes.")
    snapshot_updates: int = Field(100, ge=1, description="Updates between weight snapshots.")
    checkpoint_seconds: float = Field(300, gt=0, description="Time between checkpoints.")
    log_updates: int = Field(50, ge=1, description="Updates between metrics.")
    give_up_seconds: float | None = Field(
        600,
        gt=0,
        description="End after this long with no player, or with a full or failing disk. null: never.",
    )
    rank_timeout_seconds: float = Field(
        600, gt=0, description="With several ranks: how long one may take over an update or a shard."
    )


class ReplaySettings(Section):
    steps: int = Field(4_000_000, ge=2, description="Size. An episode's final observation counts as a step.")
    min_steps: int = Field(50_000, ge=0, description="Steps collected before learning starts.")
    samples_per_step: float | None = Field(
        1.0, gt=0, description="Steps trained on per step collected. null: nobody waits."
    )
    priority_exponent: float = Field(0.9, ge=0, le=1, description="Alpha. 0 samples uniformly.")
    importance_exponent: float = Field(0.6, ge=0, le=1, description="Beta, at the first update.")
    importance_exponent_end: float | None = Field(None, ge=0, le=1, description="null: beta is constant.")
    importance_updates: int = Field(3_125_000, ge=1, description="Updates over which beta moves to its end.")
    update_priorities: bool = Field(True, description="false keeps the priorities that the players gave.")
    compressed: bool | None = Field(
        True, description="false holds raw frames in memory: sampling is faster. null: raw if within 2 GB."
    )

    @model_validator(mode="after")
    def _holds_the_warm_up(self) -> Self:
        if self.min_steps > self.steps:
            raise ValueError(f"replay.min_steps ({self.min_steps}) exceeds replay.steps ({self.steps})")
        return self


class OfflineSettings(Section):
    runs: tuple[str, ...] = Field(
        (), description="Stored runs whose data fills the replay. They are only read."
    )
    updates: int | None = Field(
        None,
        ge=0,
        description="Updates on their data before players set the pace. null: all, with no players.",
    )
    episodes: dict[str, JsonValue] = Field(
        {},
        description="Which of each run's to take, by the keys of a query, as in {best: 0.1}. {}: all.",
    )

    @field_validator("runs", mode="before")
    @classmethod
    def _one_run_needs_no_list(cls, value: Any) -> Any:
        return (
            [str(each) for each in value]
            if isinstance(value, list | tuple)
            else []
            if value is None
            else [str(value)]
        )

    @field_validator("episodes", mode="before")
    @classmethod
    def _null_asks_for_nothing(cls, value: Any) -> Any:
        given = {} if value is None else value
        return {key: x for key, x in given.items() if x is not None} if isinstance(given, dict) else given

    @property
    def only(self) -> bool:
        return bool(self.runs) and self.updates is None

    def goes_on_at(self, updates: int) -> bool:
        return bool(self.runs) and (self.updates is None or updates < self.updates)


class EvalSettings(Section):
    episodes: int = Field(16, ge=1, description="Whole games in one evaluation.")
    cpu_share: float = Field(
        0.25,
        ge=0,
        le=1,
        description="Most of one core that the learner's own evaluator takes. 0: it has none.",
    )
    every_seconds: float = Field(60, ge=0, description="Least time between evaluations.")
    every_steps: int | None = Field(
        None, ge=1, description="Evaluate at each multiple of this many steps, and not by the clock."
    )
    from_steps: int = Field(
        0, ge=0, description="No evaluation before this many steps, unless no player runs."
    )
    at_end: bool = Field(
        True, description="Evaluate the last weights when a step, update or time limit is hit."
    )
    store: bool = Field(True, description="Keep evaluation episodes in the run folder.")


class StoreSettings(Section):
    strip_frames: int = Field(40, ge=1, le=1024, description="Most frames in one PNG filmstrip.")
    disk_budget_gb: float | None = Field(
        None, gt=0, description="Most space for shards. null keeps them all."
    )
    max_files: int | None = Field(
        None, ge=100, description="Pack old shards to stay under this many files. null: never pack."
    )
    keep_episodes: int = Field(5, ge=0, description="Best episodes to copy out before their shards go.")
    keep_snapshots: int = Field(3, ge=2, description="Newest snapshots kept, beside the best and a history.")
    keep_checkpoints: int = Field(2, ge=1, description="Newest checkpoints kept.")
    poll_seconds: float = Field(0.5, gt=0, le=60, description="Time between looks at the folder.")
    lease_seconds: float = Field(15, gt=0, description="Silence after which a new learner takes over.")
    reopen_seconds: float = Field(
        30, ge=0, description="How long a new player waits on a run that has ended."
    )
    lost_seconds: float = Field(60, gt=0, description="Silence after which a player counts as lost.")

    def polling_interval(self, players: int) -> float:
        return max(self.poll_seconds, min(crowding(players) * self.poll_seconds, _LONGEST_POLLING_INTERVAL))


class Settings(Section):
    defaults: ClassVar[dict[str, Any]] = {}
    """An agent's own defaults for the keys that it inherits."""

    agent: str = Field(description="A built-in agent, an entry point, or module:Class.")
    python_path: tuple[str, ...] = Field(
        (), description="Folders with your own code. Installed packages win over any but a run's own copy."
    )
    start_from: str | None = Field(
        None,
        min_length=1,
        coerce_numbers_to_str=True,
        description="RUN[:VERSION], whose weights the run begins with. VERSION: best, latest or a number.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the networks, the players and the sampler.")
    players: int = Field(1, ge=1, le=100_000, description="Player processes.")
    batch_size: BatchSize = 64
    env: EnvSettings
    stop: StopSettings = StopSettings()
    player: PlayerSettings = PlayerSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings = ReplaySettings()
    offline: OfflineSettings = OfflineSettings()
    eval: EvalSettings = EvalSettings()
    store: StoreSettings = StoreSettings()
    slurm: SlurmSettings = SlurmSettings()

    @property
    def players_to_start(self) -> int:
        return 0 if self.offline.only else self.players

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.env.is_absent and self.offline.runs and not self.offline.only:
            raise ValueError("With env.id=none no player can play, so give --data, and not --warm-start")
        if self.env.is_absent and self.stop.score is not None:
            raise ValueError("stop.score needs evaluations, but env.id is none. Set stop.score=null")
        if self.stop.score is not None and self.eval.cpu_share == 0:
            raise ValueError("stop.score needs evaluations, but eval.cpu_share is 0. Set stop.score=null")
        if self.replay.steps < 2 * self.player.shard_steps:
            raise ValueError(
                f"replay.steps ({self.replay.steps}) must be at least twice "
                f"player.shard_steps ({self.player.shard_steps})"
            )
        return self
