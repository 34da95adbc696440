"""The base of the agents that learn Q: it builds, runs and steps what their files define.

L is the learning steps of a window, B the windows, K the environments and A the actions.
"""

import copy
import logging
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rbi.agents.checks import CheckedLoss, check_masked, checked_loss, is_own, read_with_policy, require_shape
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
from rbi.agents.settings import QSettings
from rbi.agents.steps import RecordedSteps, Steps, Unrolled, acting_inputs
from rbi.agents.training import all_but, optimiser_for, read_means
from rbi.nn.heads import HistogramHead
from rbi.nn.inputs import Inputs, make_inputs
from rbi.nn.networks import MakeHead, Network, frozen_copy
from rbi.nn.noisy import has_noise, redraw_noise
from rbi.nn.optimiser import Optimiser
from rbi.nn.ranks import weighted_mean
from rbi.rl.categorical import Support, of_action
from rbi.rl.losses import cross_entropy, pick, regression_losses
from rbi.rl.masks import masked, restricted
from rbi.rl.policies import soft_maximum
from rbi.rl.returns import ValueScale
from rbi.rl.schedules import linear
from rbi.spaces.description import Spaces

log = logging.getLogger(__name__)

_MOST_BEYOND_BINS = 0.2


class QAgent(Agent):
    settings: QSettings
    inputs: Inputs
    q: Network
    """The online network."""
    networks: nn.ModuleDict
    """A module that a subclass adds here is trained with `q`, and saved."""
    scale: ValueScale
    """h is `scale.to_network`, and its inverse `scale.to_rewards`. Without `rescale`, both do nothing."""
    value_shape: tuple[int, ...] = ()
    """Of one action's output from the head, and of one target."""

    def __init__(self, settings: QSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.scale = ValueScale(settings.rescale)
        self.inputs = make_inputs(spaces, settings.network)
        self.q = self.make_network(self._make_histogram_head if settings.histogram.bins else self.make_head)
        self.networks = nn.ModuleDict({"inputs": self.inputs, "q": self.q})
        self.memory_size = self.q.memory_size
        self.recorded = {"behaviour_prob": (), "q": (), "value": ()}

    @abstractmethod
    def make_network(self, make_head: MakeHead) -> Network: ...

    @abstractmethod
    def make_head(self, size: int) -> nn.Module:
        """A module from [..., size] features to [..., A] values, or to [..., A, bins] with a histogram."""

    def _make_histogram_head(self, size: int) -> nn.Module:
        histogram = self.settings.histogram
        head = self.make_head(size)
        with torch.no_grad():
            logits = copy.deepcopy(head)(torch.zeros(2, size))  # Running it may change its statistics.
        shape = [2, self.spaces.action_size, *histogram.shape]
        require_shape(self, "with histogram.bins, what make_head's module gives for two steps", logits, shape)
        return HistogramHead(head, Support(histogram.v_min, histogram.v_max, *histogram.shape))

    def q_values(self, outputs: Tensor) -> Tensor:
        """Q [..., A] in reward units, from the head's outputs."""
        return self.scale.to_rewards(outputs)

    @abstractmethod
    def policy(self, q: Tensor) -> Tensor:
        """pi [K, A], from Q in reward units. Evaluations and exports follow it."""

    def exploring_policy(self, q: Tensor, policy: Tensor) -> Tensor:
        """What training players follow in its place, before the explorer adds its random actions."""
        return policy

    @abstractmethod
    def make_explorer(self, seat: Seat) -> Explorer: ...

    @abstractmethod
    def bootstrap_value(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """[L, B] in reward units: what the step that each one bootstraps from is worth."""

    @abstractmethod
    def targets(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """[L, B] in the network's units."""

    @abstractmethod
    def loss(self, steps: Steps, online: Unrolled, target: Unrolled) -> Loss: ...

    def munchausen_bonus(self, steps: Steps, online: Unrolled, target: Unrolled) -> Tensor:
        """[L, B], which the trainer adds to `n_step_reward`. Vieillard et al., "Munchausen RL".

        alpha max(-1, Q(s_t, a_t) - V(s_t)) + gamma^n (V - max_a Q)(s_{t+n}; target), with a soft maximum V.
        The second term turns the maximum that `bootstrap_value` takes into V.
        """
        own = self.settings.munchausen
        q = masked(self.q_values(online.q), steps.action_mask)
        later = masked(self.q_values(target.next_q), steps.next_action_mask)
        advantage = pick(q, steps.action) - soft_maximum(q, own.tau)
        softening = soft_maximum(later, own.tau) - later.amax(-1)
        return own.alpha * advantage.clamp(min=-1) + steps.n_step_discount * softening

    def conservative_gap(self, steps: Steps, online: Unrolled) -> Tensor:
        """[L, B], which the trainer adds to the loss, times `conservative_penalty`. Kumar et al., "CQL".

        log sum_a exp Q(s_t, a) - Q(s_t, a_t), in the network's units.
        """
        q = online.q if online.q.ndim == 3 else self.scale.to_network(self.q_values(online.q))
        return masked(q, steps.action_mask).logsumexp(-1) - pick(q, steps.action)

    def value_losses(self, steps: Steps, online: Unrolled, targets: Tensor) -> Tensor:
        """[L, B]: Huber(y - Q(s_t, a_t)), or with a histogram the cross-entropy from a Gaussian around y."""
        if isinstance(head := self.q.head, HistogramHead):
            spread = head.support.spread(targets, self.settings.histogram.sigma)
            return cross_entropy(spread, of_action(online.logits, steps.action))
        return regression_losses(targets - pick(online.q, steps.action), self.settings.huber)

    @abstractmethod
    def priorities(
        self, steps: RecordedSteps, errors: Tensor, targets: Tensor, values: Tensor | None = None
    ) -> Tensor:
        """[B], from [L, B] in the network's units. `values` is what the policy expects of each state."""

    def diagnostics(self, steps: Steps, online: Unrolled, target: Unrolled) -> dict[str, float]:
        if online.q.ndim != 3:  # A subclass's head gives more than a number, such as quantiles.
            return {}
        q = self.scale.to_network(self.q_values(online.q))
        targets = self.targets(steps, online, target)
        metrics = value_diagnostics(steps, q, targets, q.argmax(-1))
        if isinstance(head := self.q.head, HistogramHead):
            metrics |= read_means({"beyond_bins": head.support.is_beyond(targets)}, steps.valid)
        return metrics

    def first_priorities(self, trace: Trace) -> Tensor:
        steps = RecordedSteps(trace, self.settings)
        h = self.scale.to_network
        q = trace.fields["q"]
        values = trace.fields["value"]
        targets = h(steps.n_step_reward + steps.n_step_discount * steps.later(values))
        return self.priorities(steps, targets - h(steps.now(q)), targets, h(steps.now(values)))

    def first_priorities_are_stateless(self) -> bool:
        overridden = is_own(self, "first_priorities") or is_own(self, "priorities")
        return type(self.scale) is ValueScale and not overridden

    def intended_policy(self, percept: Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        outputs, memory = self.q(acting_inputs(percept, self.inputs, self.settings), memory)
        return self.policy(masked(self.q_values(outputs[0]), percept.action_mask)), memory

    def actor(self, seat: Seat) -> Actor:
        return QActor(self, seat)

    def trainer(self) -> Trainer:
        return QTrainer(self)


class QActor:
    def __init__(self, agent: QAgent, seat: Seat) -> None:
        self.agent = agent
        self.seat = seat
        self.explorer = agent.make_explorer(seat)
        noisy = has_noise(agent.q) and not seat.evaluation
        self._noise = seat.generator(next(agent.q.parameters()).device) if noisy else None

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent = self.agent
        self.prepare(standing)
        outputs, memory = agent.q(acting_inputs(percept, agent.inputs, agent.settings), memory)
        return self.decide(outputs[0], memory, percept, standing)

    def prepare(self, standing: Standing) -> None:
        self.agent.updates = standing.updates
        if self._noise is not None:
            redraw_noise(self.agent.q, self._noise)

    def decide(self, outputs: Tensor, memory: Tensor, percept: Percept, standing: Standing) -> Decision:
        agent = self.agent
        q = agent.q_values(outputs)  # [K, A]
        allowed = masked(q, percept.action_mask)
        policy = agent.policy(allowed)
        followed = policy if self.seat.evaluation else agent.exploring_policy(allowed, policy)
        expected = restricted(policy, percept.action_mask) * q
        values, weighted, probabilities = read_with_policy(agent, [q, expected], followed)
        choice = self.explorer.choose(probabilities, percept, standing)
        recorded = {
            "behaviour_prob": choice.probability,
            "q": values[np.arange(len(values)), choice.action],
            "value": weighted.sum(1),
        }
        details = value_details(values, recorded["value"], choice, self.seat.explain)
        return Decision(choice.action, recorded, memory, choice.epsilon, details)


class QTrainer(Trainer):
    def __init__(self, agent: QAgent, trained_apart: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.agent = agent
        self.networks = agent.networks
        self.target = frozen_copy(agent.q)
        self.optimiser = optimiser_for(agent, *all_but(agent.networks, trained_apart))
        self._noisy = has_noise(agent.q)
        self._warned_of_range = False

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        self.prepare(batch, updates)
        return self.learn(Steps(batch, self.agent.settings, self.agent.inputs), diagnose)

    def prepare(self, batch: Batch, updates: int) -> None:
        """Set the learning rate, draw new noise, and copy the online network to the target if that is due."""
        agent = self.agent
        agent.updates = updates
        if (end := agent.settings.lr_end) is not None:
            share = linear(1, min(1, end / agent.settings.lr), updates, agent.settings.lr_updates)
            for optimiser in (each for each in self.children() if isinstance(each, Optimiser)):
                optimiser.lr = share * optimiser.first_lr
        if self._noisy:  # Each network gets noise of its own.
            redraw_noise(agent.q)
            redraw_noise(self.target)
        if updates == 0:
            agent.inputs.calibrate(batch.observations)
        if updates % agent.settings.target_updates == 0:
            self.target.load_state_dict(agent.q.state_dict())

    def learn(self, steps: Steps, diagnose: bool) -> Update:
        agent = self.agent
        memory = steps.batch.memory[:, : agent.q.memory_size]
        online = steps.unroll(agent.q, memory)
        target = steps.unroll(self.target, memory)
        if agent.settings.munchausen.alpha:
            with torch.no_grad():
                bonus = agent.munchausen_bonus(steps, online, target)
            steps = copy.copy(steps)  # The caller may learn from its own again.
            steps.n_step_reward = steps.n_step_reward + bonus
        if diagnose:
            self._check_targets(steps, online, target)
        loss = checked_loss(agent, agent.loss(steps, online, target), steps.valid.shape, len(memory))
        if weight := agent.settings.conservative_penalty:
            gap = agent.conservative_gap(steps, online)
            loss = CheckedLoss(
                loss.per_step + weight * gap, loss.priorities, loss.metrics | {"conservative_gap": gap}
            )
        metrics = {"lr": self.optimiser.lr}
        if diagnose and steps.action_mask is not None:
            check_masked(agent, online.q, steps.action_mask, loss.per_step * steps.valid)
        if diagnose:
            with torch.no_grad():
                metrics |= agent.diagnostics(steps, online, target) | read_means(loss.metrics, steps.valid)
            self._warn_of_range(metrics.get("beyond_bins", 0))
        mean = weighted_mean(loss.per_step, steps.batch.weights, steps.valid)
        self.optimiser.minimise(mean)
        return Update(mean.detach(), loss.priorities, metrics)

    def _warn_of_range(self, beyond: float) -> None:
        if beyond > _MOST_BEYOND_BINS and not self._warned_of_range:
            self._warned_of_range = True
            log.warning(
                "%.0f%% of a batch's targets lie beyond %sv_min or v_max, and are learned as those. "
                "Widen the range",
                *(100 * beyond, "histogram." if self.agent.settings.histogram.bins else ""),
            )

    @torch.no_grad()
    def _check_targets(self, steps: Steps, online: Unrolled, target: Unrolled) -> None:
        """A subclass's result must fit the built-in method that reads it, if that still does."""
        agent = self.agent
        for hook, reader in (("bootstrap_value", "targets"), ("targets", "loss")):
            if is_own(agent, hook) and not is_own(agent, reader):
                found = getattr(agent, hook)(steps, online, target)
                require_shape(agent, f"what {hook} returns", found, [*steps.valid.shape, *agent.value_shape])
