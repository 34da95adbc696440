"""DDPG: Lillicrap et al., "Continuous Control with Deep Reinforcement Learning", with a dynamics head.

One MLP, the base, carries three linear heads: the actor u(s), the dynamics M(s, a), which predicts the next
state, and the critic V. Then Q(s, a) = V(M(s, a)) + R(s, a), where the MLP R learns what an action earns
that the next state does not show. With `dynamics_head=false`, Q is the paper's own MLP.
A state s is the normalised observation, or what an encoder makes of images.
"""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rbi.agents import keys
from rbi.agents.checks import checked_loss
from rbi.agents.ddpg.mirror import Mirror, MirrorSettings
from rbi.agents.ddpg.noise import NoiseSettings, ParameterNoise, ProcessNoise
from rbi.agents.interface import (
    Actor,
    Agent,
    Batch,
    Decision,
    Loss,
    Percept,
    Seat,
    Standing,
    Trace,
    Trainer,
    Update,
)
from rbi.agents.settings import BuiltInSettings
from rbi.agents.training import all_but, optimiser_for, read_means
from rbi.agents.transitions import PeakPriority, Transitions, transitions_of
from rbi.config.settings import ReplaySettings, StoreSettings
from rbi.nn.heads import Layer, near_zero_linear
from rbi.nn.inputs import Inputs, NormalisedInputs, make_inputs
from rbi.nn.networks import TargetAverage, frozen_copy
from rbi.nn.noisy import NoisyLinear, PerWeightNoisyLinear, redraw_noise
from rbi.nn.normaliser import Normaliser, RewardNormaliser
from rbi.nn.settings import OptimiserSettings, TrunkSettings, Width
from rbi.nn.trunks import make_trunk
from rbi.rl.losses import regression_losses
from rbi.rl.moments import Moments
from rbi.rl.schedules import linear
from rbi.rl.window import Window
from rbi.spaces.description import Part, Spaces

_ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU, "selu": nn.SELU, "tanh": nn.Tanh}
_NOISY_LAYERS = {"factorised": NoisyLinear, "per_weight": PerWeightNoisyLinear}


class BaseSettings(TrunkSettings):
    mlp: tuple[Width, ...] = Field((64, 64), min_length=1, description="The base's layers.")
    features: int = Field(
        64, ge=1, le=65_536, description="What images, or an encoder's output, are reduced to."
    )
    normalise: bool = Field(True, description="Layer norm after each layer.")
    activation: Literal["relu", "elu", "selu", "tanh"] = Field(
        "relu", description="After each layer of the base."
    )


class HeadSettings(OptimiserSettings):
    lr_end: float | None = Field(None, ge=0, description="null: the agent's lr_end.")
    lr_updates: int | None = Field(None, ge=1, description="null: the agent's lr_updates.")


class DDPGSettings(BuiltInSettings):
    action_kind: ClassVar[str] = "continuous"

    gamma: keys.Discount = 0.96
    n_step: keys.NSteps = 1
    tau: keys.Tau = 0.01
    huber: keys.Huber = 10.0
    normalise_observations: bool = Field(
        True, description="false scales them by their bounds, whatever input_scaling says."
    )
    normalise_rewards: bool = Field(True, description="Divide them by the spread of all that were earned.")

    batch_size: keys.BatchSize = 256
    replay: ReplaySettings = ReplaySettings(
        steps=1_000_000,
        min_steps=10_000,
        samples_per_step=64,
        priority_exponent=0.6,
        importance_exponent=0.4,
        importance_exponent_end=1,
        importance_updates=5_000_000,
    )
    mirror: MirrorSettings = MirrorSettings()

    lr: keys.LearningRate = 1e-3
    lr_end: keys.LearningRateEnd = 5e-5
    lr_updates: keys.LearningRateUpdates = 5_000_000
    adam_eps: keys.AdamEps = 1e-8
    gradient_clip: keys.GradientClip = 10
    weight_decay: keys.WeightDecay = 0
    actor: HeadSettings = HeadSettings()
    critic: HeadSettings = HeadSettings()
    dynamics: HeadSettings = HeadSettings()

    network: BaseSettings = BaseSettings()
    dynamics_head: bool = Field(
        True, description="The critic values the predicted next state. false: a plain critic of its own."
    )
    action_scale: float = Field(
        1.0, gt=0, description="Multiplies the actor's tanh. Actions are clipped to 1."
    )
    noise: NoiseSettings = NoiseSettings()
    store: StoreSettings = StoreSettings(strip_frames=8)  # A transition pays for each strip that it touches.

    @property
    def window(self) -> Window:
        return Window(burn_in=0, length=1, look_ahead=self.n_step, period=1)

    def check_spaces(self, spaces: Spaces) -> None:
        super().check_spaces(spaces)
        if self.mirror.enabled:
            self.mirror.maps(spaces)


def needs_encoder(spaces: Spaces, settings: DDPGSettings) -> bool:
    return spaces.has_images or settings.network.encoder is not None


def _make_inputs(spaces: Spaces, settings: DDPGSettings) -> Inputs:
    if not settings.normalise_observations:
        spaces = spaces.model_copy(update={"input_scaling": "bounds"})
    elif spaces.networks_version == 0 and not needs_encoder(spaces, settings):
        whole = Part(name="observation", shape=spaces.observation_shape, dtype="float32", low=(), high=())
        return NormalisedInputs(whole, 0, spaces.frame_stack, Normaliser(whole.shape))
    return make_inputs(spaces, settings.network)


class Model(nn.Module):
    def __init__(
        self, spaces: Spaces, settings: DDPGSettings, make_head: Callable[[int, int], nn.Module]
    ) -> None:
        super().__init__()
        network = settings.network
        noise = settings.noise
        actions = spaces.action_size
        features = network.mlp[-1]
        encoded = needs_encoder(spaces, settings)
        state = network.features if encoded else spaces.observation_size * spaces.frame_stack
        layer: Layer = nn.Linear
        if noise.parameters:
            layer = functools.partial(_NOISY_LAYERS[noise.parameters], scale=noise.parameter_scale)
        self._action_scale = settings.action_scale
        self.encoder = make_trunk(spaces, network) if encoded else nn.Identity()
        self.base = _mlp(state, network, layer)
        self.actor = make_head(features, actions)
        self.dynamics = make_head(features + actions, state) if settings.dynamics_head else None
        self.critic = make_head(features, 1)
        # A linear head could not tell that an action is too large as well as too small.
        if self.dynamics is None:
            self.critic = _mlp(state + actions, network, nn.Linear).append(self.critic)
        self.residual = None
        if self.dynamics is not None and spaces.networks_version >= 1:
            self.residual = _mlp(state + actions, network, nn.Linear).append(make_head(features, 1))

    def action(self, state: Tensor, noise: Mapping[str, Tensor] | None = None) -> Tensor:
        """u(s). `noise` stands in for the base's own."""
        features = torch.func.functional_call(self.base, dict(noise), state) if noise else self.base(state)
        return self._action_scale * self.actor(features).tanh()

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        """M(s, a)."""
        assert self.dynamics is not None
        return self.dynamics(torch.cat([self.base(state), action], -1))

    def q(self, state: Tensor, action: Tensor) -> Tensor:
        if self.dynamics is None:
            return self.critic(torch.cat([state, action], -1)).squeeze(-1)
        q = self.critic(self.base(self.predict(state, action)))
        if self.residual is not None:  # M learns to ignore an action that moves only the reward.
            q = q + self.residual(torch.cat([state, action], -1))
        return q.squeeze(-1)

    def trained_with(self) -> dict[str, list[nn.Module]]:
        """What each loss moves. Only the critic's shapes an encoder, which the dynamics' could collapse."""
        actor = [self.base, self.actor]
        if self.dynamics is None:
            return {"critic": [self.encoder, self.critic], "actor": actor}
        critic = [self.encoder, self.base, self.critic, *([self.residual] if self.residual else [])]
        return {"dynamics": [self.base, self.dynamics], "critic": critic, "actor": actor}


def _mlp(size: int, settings: BaseSettings, layer: Layer) -> nn.Sequential:
    layers = nn.Sequential()
    for units in settings.mlp:
        layers.append(layer(size, units))
        layers.extend([nn.LayerNorm(units)] if settings.normalise else [])
        layers.append(_ACTIVATIONS[settings.activation]())
        size = units
    return layers


class DDPG(Agent):
    settings: DDPGSettings
    networks: nn.ModuleDict
    """A module that a subclass adds here is trained with the critic, and saved."""

    def __init__(self, settings: DDPGSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.rewards = RewardNormaliser(()) if spaces.networks_version >= 1 else Normaliser(())
        self.inputs = _make_inputs(spaces, settings)
        self.model = Model(spaces, settings, self.make_head)
        self.networks = nn.ModuleDict({"inputs": self.inputs, "rewards": self.rewards, "model": self.model})
        self.peak = PeakPriority()

    def make_head(self, size: int, outputs: int) -> nn.Module:
        """Each is linear, and starts near 0."""
        return near_zero_linear(size, outputs)

    def state(self, percept: Percept) -> Tensor:
        return self.model.encoder(self.inputs(percept.observations)[0])

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.action(self.state(percept)).clamp(-1, 1), memory

    def make_explorer(self, seat: Seat) -> ProcessNoise:
        """Players take a = clip(u(s) + epsilon x), where x follows an Ornstein-Uhlenbeck process."""
        return ProcessNoise(self.settings.noise, seat, self.spaces.action_size)

    def dynamics_loss(self, steps: Transitions, state: Tensor) -> Tensor:
        """Huber(M(s_t, a_t) - s_{t+1}), averaged over the state's dimensions."""
        with torch.no_grad():
            following = self.model.encoder(steps.inputs[1])
        misses = self.model.predict(state, steps.action) - following
        return regression_losses(misses, self.settings.huber).mean(-1)

    def targets(self, steps: Transitions, target: Model) -> Tensor:
        """y = sum_{k<n} gamma^k r_{t+k} + gamma^n Q(s_{t+n}, u(s_{t+n}; target); target)."""
        later = target.encoder(steps.later(steps.inputs))
        return steps.n_step_reward + steps.n_step_discount * target.q(
            later, target.action(later).clamp(-1, 1)
        )

    def loss(self, steps: Transitions, state: Tensor, target: Model) -> Loss:
        """The critic's: Huber(delta), where delta = y - Q(s_t, a_t). The priority is |delta|."""
        targets = self.targets(steps, target).detach()
        q = self.model.q(state, steps.action)
        errors = targets - q
        return Loss(regression_losses(errors, self.settings.huber), errors.abs(), {"q": q, "target": targets})

    def actor_loss(self, state: Tensor) -> Tensor:
        """-Q(s, u(s)), with a gradient through the action only, or the base would inflate Q."""
        action = self.model.action(state)
        probe = action.detach().requires_grad_()
        q = self.model.q(state, probe)
        (slope,) = torch.autograd.grad(q.sum(), probe)
        return -q.detach() - ((action - action.detach()) * slope).sum(-1)

    def first_priorities(self, trace: Trace) -> Tensor:
        return self.peak.on_host.repeat(trace.acted.shape[1])

    @property
    def reward_unit(self) -> Tensor:
        """What rewards are divided by. With the setting off, a parent's weights may still bring a spread."""
        spread = self.rewards.spread
        return spread if self.settings.normalise_rewards else torch.ones_like(spread)

    def summarise(self, fields: Mapping[str, np.ndarray], acted: np.ndarray) -> dict[str, Moments]:
        if not self.settings.normalise_rewards:
            return {}
        # Without the clip, one outlier would shrink all the others.
        clip = self.settings.reward_clip if self.spaces.networks_version >= 1 else None
        return {"reward": Moments.of(self.spaces.wrapper_state.scaled_rewards(fields["reward"][acted], clip))}

    def absorb(self, summary: dict[str, Moments]) -> None:
        if "reward" in summary:
            self.rewards.merge(summary["reward"])

    def actor(self, seat: Seat) -> Actor:
        return NoisyActor(self, seat)

    def trainer(self) -> Trainer:
        return DDPGTrainer(self)


class NoisyActor:
    def __init__(self, agent: DDPG, seat: Seat) -> None:
        self._agent = agent
        self._seat = seat
        self._process = agent.make_explorer(seat)
        self._parameters = ParameterNoise(agent.model.base, seat)

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent = self._agent
        agent.updates = standing.updates
        explores = not self._seat.evaluation
        state = agent.state(percept)
        intended = agent.model.action(state, self._parameters.of(percept) if explores else None)
        value = (agent.model.q(state, intended.clamp(-1, 1)) * agent.reward_unit).cpu().numpy()
        action = intended.cpu().numpy()
        details = {"value": value}
        if explores:
            action = action + self._process.advance(percept, standing)
            if standing.updates < agent.settings.noise.random_warmup:
                action = self._seat.rng.uniform(-1, 1, action.shape)
        else:
            details["q"] = value
        epsilon = self._process.epsilon[percept.envs]
        return Decision(action.clip(-1, 1).astype(np.float32), {}, memory, epsilon, details)


class DDPGTrainer(Trainer):
    """A step for the dynamics, the critic and the actor in turn. Then the target follows."""

    def __init__(self, agent: DDPG) -> None:
        super().__init__()
        settings = agent.settings
        device = agent.rewards.count.device
        self._agent = agent
        self.networks = agent.networks
        self.peak = agent.peak.to(device)
        self.target = frozen_copy(agent.model)
        trained = agent.model.trained_with()
        trained["critic"] += all_but(agent.networks, ("model",))
        self._optimisers = {
            name: optimiser_for(agent, *networks, own=getattr(settings, name))
            for name, networks in trained.items()
        }
        self.optimisers = nn.ModuleDict(self._optimisers)
        self._mirror = Mirror(settings.mirror, agent.spaces, device) if settings.mirror.enabled else None
        self._average = TargetAverage(self.target, agent.model)

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        agent = self._agent
        self._prepare(batch, updates)
        steps = self.transitions(batch)
        state = agent.model.encoder(steps.inputs[0])
        losses = {}
        if agent.settings.dynamics_head:
            losses["dynamics"] = self._minimise("dynamics", agent.dynamics_loss(steps, state.detach()), steps)
        critic = checked_loss(agent, agent.loss(steps, state, self.target), [len(state)], len(state))
        losses["critic"] = self._minimise("critic", critic.per_step, steps)
        losses["actor"] = self._minimise("actor", agent.actor_loss(state.detach()), steps)
        self._average.move(agent.settings.tau)

        priorities = critic.priorities[: len(batch.weights)]  # Not the mirror images'.
        self.peak.note(priorities)
        metrics = {"lr": self._optimisers["critic"].lr}
        if diagnose:
            measures = {f"{name}_loss": loss for name, loss in losses.items()} | {
                "mc_return": batch.returns[0].nanmean() / agent.reward_unit,
                "reward_spread": agent.reward_unit,
            }
            metrics |= read_means({**measures, **critic.metrics})
        # The actor's is left out of the sum, since it falls with no bound as Q grows.
        return Update(losses["critic"] + losses.get("dynamics", 0), priorities, metrics)

    def transitions(self, batch: Batch) -> Transitions:
        agent = self._agent
        steps = transitions_of(batch, agent.inputs, agent.settings, agent.reward_unit)
        if not self._mirror:
            return steps
        observations, action = self._mirror.image_of(batch.observations, steps.action)
        return Transitions(
            torch.cat([steps.inputs, agent.inputs(observations)], 1),
            torch.cat([steps.action, action]),
            *(each.repeat(2) for each in steps[2:]),
        )

    def _prepare(self, batch: Batch, updates: int) -> None:
        settings = self._agent.settings
        self._agent.updates = updates
        if updates == 0:
            self._agent.inputs.calibrate(batch.observations)
        if settings.noise.parameters:
            redraw_noise(self._agent.model.base)
            redraw_noise(self.target.base)
        for name, optimiser in self._optimisers.items():
            own: HeadSettings = getattr(settings, name)
            start = own.lr or settings.lr
            end = next(rate for rate in (own.lr_end, settings.lr_end, start) if rate is not None)
            optimiser.lr = linear(start, min(start, end), updates, own.lr_updates or settings.lr_updates)

    def _minimise(self, name: str, losses: Tensor, steps: Transitions) -> Tensor:
        loss = steps.mean(losses)
        self._optimisers[name].minimise(loss)
        return loss.detach()
