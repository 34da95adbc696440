"""Agent57: Badia et al., "Agent57: Outperforming the Atari Human Benchmark" and "Never Give Up".

Two R2D2 networks learn the extrinsic and the intrinsic Q of a family of policies (`arms.py`), by Retrace. A
bandit (`bandit.py`) picks the arm of each episode. The intrinsic reward is in `curiosity.py`.
Tensors are [L, B, ...]: L learning steps of B windows. A last axis of 2 is extrinsic, then intrinsic.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from rbi.agents import keys
from rbi.agents.agent57.arms import ArmSettings
from rbi.agents.agent57.bandit import Bandit, BanditSettings
from rbi.agents.agent57.curiosity import Curiosity, NoveltyNetworks, Scale
from rbi.agents.agent57.episodic import NoveltySettings
from rbi.agents.checks import checked_loss, read_with_policy
from rbi.agents.details import value_details
from rbi.agents.diagnostics import value_diagnostics
from rbi.agents.exploration import Explorer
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
from rbi.agents.settings import ExplorationSettings, ValueSettings
from rbi.agents.steps import RecordedSteps, Steps, Unrolled, acting_inputs
from rbi.agents.training import all_but, optimiser_for, read_means
from rbi.config.settings import ReplaySettings
from rbi.nn.heads import DuelingHead
from rbi.nn.inputs import make_inputs
from rbi.nn.networks import MakeHead, Network, NetworkInputs, frozen_copy
from rbi.nn.optimiser import minimise_together
from rbi.nn.ranks import weighted_mean
from rbi.nn.settings import OptimiserSettings, RecurrentNetworkSettings
from rbi.nn.trunks import make_trunk
from rbi.rl.losses import pick, regression_losses
from rbi.rl.masks import masked
from rbi.rl.policies import greedy_policy
from rbi.rl.priorities import mixed_priority
from rbi.rl.returns import ValueScale, rescale
from rbi.rl.traces import retrace
from rbi.rl.window import Window
from rbi.spaces.description import Spaces

_VALUES = ("extrinsic", "intrinsic")
_Q_FIELDS = ("q", "intrinsic_q")
_VALUE_FIELDS = ("value", "intrinsic_value")


class Agent57Settings(ValueSettings):
    arms: ArmSettings = ArmSettings()
    bandit: BanditSettings = BanditSettings()
    novelty: NoveltySettings = NoveltySettings()

    gamma: float = Field(0.997, ge=0, lt=1, description="The discount between the arms' highest and lowest.")
    n_step: int = Field(1, ge=1, description="Always 1: retrace_lambda says how far targets look.")
    retrace_lambda: float = Field(
        0.95, ge=0, le=1, description="How far targets look ahead along greedy actions."
    )
    rescale: keys.Rescale = True
    huber: keys.Huber = None
    target_updates: keys.TargetUpdates = 1500

    burn_in: keys.BurnIn = 40
    length: keys.Length = 160
    period: keys.Period = 80
    batch_size: keys.BatchSize = 64
    relative_priority: keys.RelativePriority = False
    replay: ReplaySettings = ReplaySettings(
        steps=5_000_000, min_steps=500_000, priority_exponent=0.9, importance_exponent=0.6
    )

    lr: keys.LearningRate = 1e-4
    # These two suit a loss that is summed over time. Ours is a mean, so agent57-atari divides them.
    adam_eps: keys.AdamEps = 1e-4
    gradient_clip: keys.GradientClip = 40
    weight_decay: keys.WeightDecay = 0
    extrinsic: OptimiserSettings = OptimiserSettings()
    intrinsic: OptimiserSettings = OptimiserSettings()
    embedding: OptimiserSettings = OptimiserSettings(lr=5e-4)
    rnd: OptimiserSettings = OptimiserSettings(lr=5e-4)

    network: RecurrentNetworkSettings = RecurrentNetworkSettings(features=512, lstm=512, head=512)
    exploration: ExplorationSettings = ExplorationSettings(gate=None, random_warmup=1000)

    @property
    def window(self) -> Window:
        return Window(burn_in=self.burn_in, length=self.length, look_ahead=1, period=self.period)

    @model_validator(mode="after")
    def _the_arms_are_in_order(self) -> Self:
        if self.n_step != 1:
            raise ValueError("n_step must be 1 for agent57: retrace_lambda says how far its targets look")
        if not self.arms.lowest_gamma <= self.gamma <= self.arms.highest_gamma:
            raise ValueError(
                f"gamma ({self.gamma:g}) must lie from arms.lowest_gamma ({self.arms.lowest_gamma:g}) "
                f"to arms.highest_gamma ({self.arms.highest_gamma:g})"
            )
        return self

    @property
    def trained_fields(self) -> tuple[str, ...]:
        return ("arm", "intrinsic_reward")

    @property
    def keys_behind_fields(self) -> tuple[str, ...]:
        return ("arms.count",)


class _Arms(nn.Module):
    beta: Tensor
    gamma: Tensor

    def __init__(self, settings: Agent57Settings) -> None:
        super().__init__()
        self.host_gamma = torch.tensor(settings.arms.gammas(settings.gamma))  # For first priorities.
        self.register_buffer("beta", torch.tensor(settings.arms.betas()), persistent=False)
        self.register_buffer("gamma", self.host_gamma.clone(), persistent=False)


class Agent57(Agent):
    settings: Agent57Settings
    networks: nn.ModuleDict
    """A module that a subclass adds here is trained with the extrinsic network, and saved."""

    def __init__(self, settings: Agent57Settings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.scale = ValueScale(settings.rescale)
        self._arms = _Arms(settings)
        self.inputs = make_inputs(spaces, settings.network)
        self.values = [self.make_network(self.make_head) for _ in _VALUES]
        self.novelty = NoveltyNetworks(spaces, settings.network, settings.novelty)
        values = dict(zip(_VALUES, self.values, strict=True))
        self.networks = nn.ModuleDict(
            {"inputs": self.inputs, **values, "novelty": self.novelty, "arms": self._arms}
        )
        self.memory_size = 2 * self.values[0].memory_size
        fields = ("behaviour_prob", "arm", "intrinsic_reward", "greedy", *_Q_FIELDS, *_VALUE_FIELDS)
        self.recorded = dict.fromkeys(fields, ())
        bandit = settings.bandit
        self.evaluation_bandit = Bandit(
            settings.arms.count, bandit.evaluation_window, bandit.evaluation_epsilon, bandit.bonus
        )
        self.practised: Curiosity | None = None

    def make_network(self, make_head: MakeHead) -> Network:
        """R2D2's, whose LSTM also reads the `context`."""
        sizes = self.settings.network
        return Network(
            self.spaces,
            make_trunk(self.spaces, sizes),
            make_head,
            lstm=sizes.lstm,
            previous_step=sizes.previous_step,
            skip=sizes.skip,
            context_size=self.settings.arms.count + 1,
        )

    def make_head(self, size: int) -> nn.Module:
        """Q(s, a) = V(s) + Adv(s, a) - mean_a Adv(s, a)."""
        return DuelingHead(size, self.spaces.action_size, self.settings.network)

    def context(self, arm: Tensor, intrinsic_reward: Tensor) -> Tensor:
        """The arm, and h of the last intrinsic reward, which raw would saturate an LSTM."""
        one_hot = functional.one_hot(arm, self.settings.arms.count)
        return torch.cat([one_hot, rescale(intrinsic_reward).unsqueeze(-1)], -1)

    def q_values(
        self, inputs: NetworkInputs, arm: Tensor, intrinsic_reward: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return Q [K, A, 2] in reward units, and the next memory."""
        inputs = inputs._replace(context=self.context(arm, intrinsic_reward)[None])
        pairs = zip(self.values, memory.tensor_split(2, -1), strict=True)
        outputs, memories = zip(*(network(inputs, own) for network, own in pairs), strict=True)
        return self.scale.to_rewards(torch.stack(outputs, -1)[0]), torch.cat(memories, -1)

    def mixed(self, q: Tensor, arm: Tensor) -> Tensor:
        """Q = Q_e + beta_j Q_i for arm j, in reward units: [..., A, 2] -> [..., A]. pi is greedy in it."""
        return q[..., 0] + self._arms.beta[arm].unsqueeze(-1) * q[..., 1]

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        """With no episodic memory, the networks are told of no intrinsic reward."""
        arm = torch.full_like(percept.previous_action, self.chosen_arm)
        inputs = acting_inputs(percept, self.inputs, self.settings)
        q, memory = self.q_values(inputs, arm, torch.zeros_like(percept.previous_reward), memory)
        return greedy_policy(masked(self.mixed(q, arm), percept.action_mask)), memory

    def exploring_policy(self, q: Tensor, policy: Tensor) -> Tensor:
        """What training players follow in place of pi [K, A]. `q` is the arm's `mixed` one."""
        return policy

    def make_explorer(self, seat: Seat) -> Explorer:
        """R2D2's ladder of epsilons."""
        return Explorer(self.settings.exploration, seat)

    def steps_of(self, batch: Batch) -> Steps:
        context = self.context(batch.fields["arm"].long(), batch.fields["intrinsic_reward"])
        return Steps(batch, self.settings, self.inputs, context)

    @torch.no_grad()
    def greedy_actions(self, steps: Steps, outputs: Sequence[Tensor]) -> Tensor:
        """a* [L, B], from both networks' outputs."""
        q = self.scale.to_rewards(torch.stack(list(outputs), -1))
        return self.mixed(q, steps.now(steps.fields["arm"]).long()).argmax(-1)

    def bootstrap_value(self, steps: Steps, online: Sequence[Unrolled], target: Sequence[Unrolled]) -> Tensor:
        """v_{t+1} = h^-1(Q(s_{t+1}, a*; target)), [L, B, 2]. One a*, from the online pair, serves both."""
        best = self.greedy_actions(steps, [each.next_q for each in online])
        return self.scale.to_rewards(torch.stack([pick(each.next_q, best) for each in target], -1))

    def targets(self, steps: Steps, online: Sequence[Unrolled], target: Sequence[Unrolled]) -> Tensor:
        """[L, B, 2] in the networks' units."""
        greedy = steps.action == self.greedy_actions(steps, [each.q for each in online])
        return self.retrace(steps, self.bootstrap_value(steps, online, target), greedy, self._arms.gamma)

    def retrace(self, steps: RecordedSteps, later_values: Tensor, greedy: Tensor, gammas: Tensor) -> Tensor:
        """y_t = h(G_t), with G_t = r_t + gamma_j (v_{t+1} + c (G_{t+1} - v_{t+1})).

        c is lambda if step t + 1 took a*, and else 0.
        """
        rewards = torch.stack([steps.n_step_reward, steps.later(steps.fields["intrinsic_reward"])], -1)
        gamma = gammas[steps.now(steps.fields["arm"]).long()]
        discounts, greedy, valid = (each.unsqueeze(-1) for each in (gamma * ~steps.cut, greedy, steps.valid))
        returns = retrace(rewards, discounts, later_values, greedy, valid, self.settings.retrace_lambda)
        return self.scale.to_network(returns)

    def loss(self, steps: Steps, online: Sequence[Unrolled], target: Sequence[Unrolled]) -> Loss:
        """delta^2 / 2 for each network, [L, B, 2], where delta = y - Q(s_t, a_t)."""
        targets = self.targets(steps, online, target).detach()
        errors = [targets[..., k] - pick(each.q, steps.action) for k, each in enumerate(online)]
        losses = [regression_losses(each, self.settings.huber) for each in errors]
        return Loss(torch.stack(losses, -1), self.priorities(steps, torch.stack(errors, -1), targets))

    def priorities(self, steps: RecordedSteps, errors: Tensor, targets: Tensor) -> Tensor:
        """R2D2's, summed over the two networks."""
        relative = self.settings.relative_priority
        extrinsic, intrinsic = (
            mixed_priority(errors[..., k], steps.valid, targets[..., k] if relative else None)
            for k in range(2)
        )
        return extrinsic + intrinsic

    def first_priorities(self, trace: Trace) -> Tensor:
        steps = RecordedSteps(trace, self.settings)
        q, values = (
            torch.stack([trace.fields[name] for name in pair], -1) for pair in (_Q_FIELDS, _VALUE_FIELDS)
        )
        greedy = steps.now(trace.fields["greedy"]) > 0
        targets = self.retrace(steps, steps.later(values), greedy, self._arms.host_gamma)
        return self.priorities(steps, targets - self.scale.to_network(steps.now(q)), targets)

    def novelty_losses(self, steps: Steps) -> tuple[Tensor, Tensor, Tensor]:
        """Over each window's last steps: the embedding's loss, RND's, and the share of right guesses.

        The embedding f learns through -log p(a_t | f(s_t), f(s_{t+1})), and RND's predictor by its
        squared distance from a random network at s_{t+1}.
        """
        window = steps.window
        device = steps.valid.device
        count = min(self.settings.novelty.trained_steps or window.length, window.length)
        rows = steps.valid.sum(0) + torch.arange(-count, 1, device=device).unsqueeze(1)  # [count + 1, B]
        valid = rows[:-1] >= 0
        rows = rows.clamp(min=0)
        columns = torch.arange(rows.shape[1], device=device)
        observations = steps.batch.observations[-window.length - window.look_ahead :]
        inputs = self.novelty.inputs(observations[rows, columns])
        action = steps.action[rows[:-1], columns]

        logits = self.novelty.action_logits(inputs)
        guessing = functional.cross_entropy(logits.movedim(-1, 1), action, reduction="none")
        surprise = self.novelty.surprise(inputs[1:].flatten(0, 1)).view_as(valid)
        evenly = torch.ones_like(steps.batch.weights)
        accuracy = ((logits.argmax(-1) == action) & valid).sum() / valid.sum()
        return weighted_mean(guessing, evenly, valid), weighted_mean(surprise, evenly, valid), accuracy

    def practice_games(self) -> int:
        return max(
            self.settings.bandit.practice_games, self.settings.arms.count - self.evaluation_bandit.chosen
        )

    def choose(self) -> dict[str, float]:
        """The networks read novelty, so a scale that drifted would make a game depend on those before it."""
        scale = self.practised.scale._asdict() if self.practised else {}
        return {"arm": self.evaluation_bandit.best()} | {f"_{name}": value for name, value in scale.items()}

    @property
    def chosen_scale(self) -> Scale | None:
        return (
            Scale(*(self.choices[f"_{name}"] for name in Scale._fields))
            if "_distance" in self.choices
            else None
        )

    @property
    def chosen_arm(self) -> int:
        return int(self.choices.get("arm", 0))

    def actor(self, seat: Seat) -> Actor:
        return CuriousActor(self, seat)

    def trainer(self) -> Trainer:
        return Agent57Trainer(self)


class CuriousActor:
    def __init__(self, agent: Agent57, seat: Seat) -> None:
        settings = agent.settings
        bandit = agent.settings.bandit
        self._agent = agent
        self._seat = seat
        self._explorer = agent.make_explorer(seat)
        self._curiosity = Curiosity(agent.novelty, seat.envs, settings.novelty, agent.chosen_scale)
        if seat.practice:
            agent.practised = self._curiosity
        self._arms = np.full(seat.envs, agent.chosen_arm)
        self._in_play = np.zeros(seat.envs, bool)
        self.bandits = [agent.evaluation_bandit] * seat.envs if seat.practice else []
        if not seat.evaluation:
            self.bandits = [
                Bandit(settings.arms.count, bandit.window, bandit.epsilon, bandit.bonus)
                for _ in range(seat.envs)
            ]

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent = self._agent
        agent.updates = standing.updates
        starting = percept.step == 0
        arms = self._follow_bandits(percept, starting)
        newest = agent.novelty.inputs(percept.observations[-1:])[0]
        intrinsic = self._curiosity.rewards(percept.envs, newest, starting, standing.updates)
        arm, reward = (torch.from_numpy(each).to(memory.device) for each in (arms, intrinsic))
        both, memory = agent.q_values(
            acting_inputs(percept, agent.inputs, agent.settings), arm, reward, memory
        )
        mixed = masked(agent.mixed(both, arm), percept.action_mask)
        policy = greedy_policy(mixed)
        followed = policy if self._seat.evaluation else agent.exploring_policy(mixed, policy)
        *each, greedy, exploring = read_with_policy(agent, [*both.unbind(-1), policy], followed)
        q = np.stack(each, -1)
        best = greedy.argmax(1)
        choice = self._explorer.choose(exploring, percept, standing)
        rows = np.arange(len(arms))
        recorded = {
            "behaviour_prob": choice.probability,
            "arm": arms,
            "intrinsic_reward": intrinsic,
            "greedy": choice.action == best,
            **dict(zip(_Q_FIELDS, q[rows, choice.action].T, strict=True)),
            **dict(zip(_VALUE_FIELDS, q[rows, best].T, strict=True)),
        }
        details = value_details(q[..., 0], recorded["value"], choice, self._seat.explain)
        return Decision(choice.action, recorded, memory, choice.epsilon, details)

    def _follow_bandits(self, percept: Percept, starting: np.ndarray) -> np.ndarray:
        if self.bandits:
            for env in percept.envs[starting].tolist():
                self._in_play[env] = False
                others = self._arms[self._in_play].tolist() if self._seat.practice else []
                self._arms[env] = self.bandits[env].choose(self._seat.rng, others)
                self._in_play[env] = True
            if percept.finished:
                self._in_play[percept.envs] = False
                for env, score in zip(percept.envs.tolist(), percept.score.tolist(), strict=True):
                    self.bandits[env].note(self._arms[env], score)
        return self._arms[percept.envs]


class Agent57Trainer(Trainer):
    """A step for each of the two value networks, the embedding and RND's predictor."""

    def __init__(self, agent: Agent57) -> None:
        super().__init__()
        self._agent = agent
        self.networks = agent.networks
        self._targets = [frozen_copy(network) for network in agent.values]
        self.targets = nn.ModuleList(self._targets)
        trained: dict[str, list[nn.Module]] = {
            "extrinsic": all_but(agent.networks, ("intrinsic", "novelty")),
            "intrinsic": [agent.values[1]],
            "embedding": [agent.novelty.embedding, agent.novelty.classifier],
            "rnd": [agent.novelty.predictor],
        }
        self._optimisers = {
            name: optimiser_for(agent, *networks, own=getattr(agent.settings, name))
            for name, networks in trained.items()
        }
        self.optimisers = nn.ModuleDict(self._optimisers)

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        agent = self._agent
        agent.updates = updates
        if updates == 0:
            agent.inputs.calibrate(batch.observations)
            agent.novelty.inputs.calibrate(batch.observations)
        if updates % agent.settings.target_updates == 0:
            for target, network in zip(self._targets, agent.values, strict=True):
                target.load_state_dict(network.state_dict())
        return self.learn(batch, diagnose)

    def learn(self, batch: Batch, diagnose: bool) -> Update:
        agent = self._agent
        steps = agent.steps_of(batch)
        memories = batch.memory.tensor_split(2, -1)
        online = list(map(steps.unroll, agent.values, memories))
        target = list(map(steps.unroll, self._targets, memories))
        loss = checked_loss(
            agent, agent.loss(steps, online, target), [*steps.valid.shape, 2], len(batch.weights)
        )
        values = [weighted_mean(each, batch.weights, steps.valid) for each in loss.per_step.unbind(-1)]
        embedding, rnd, accuracy = agent.novelty_losses(steps)
        losses = dict(zip(self._optimisers, [*values, embedding, rnd], strict=True))

        metrics = {"lr": self._optimisers["extrinsic"].lr}
        if diagnose:
            best = agent.greedy_actions(steps, [each.q for each in online])
            metrics |= value_diagnostics(
                steps, online[0].q, agent.targets(steps, online, target)[..., 0], best
            )
            measures = {f"{name}_loss": each for name, each in losses.items()} | {
                "inverse_accuracy": accuracy,
                "intrinsic_reward": steps.later(batch.fields["intrinsic_reward"]),
                "intrinsic_q": pick(online[1].q, steps.action),
                "arm": steps.now(batch.fields["arm"])[0],
            }
            metrics |= read_means({**measures, **loss.metrics}, steps.valid)

        # No loss reaches another's network, so one backward pass can serve them all.
        total = torch.stack(list(losses.values())).sum()
        minimise_together(total, self._optimisers.values())
        return Update(total.detach(), loss.priorities, metrics)
