"""The learning steps of a batch, and networks unrolled over them.

A window has T rows: the burn-in, then L learning steps, then n rows that serve only to bootstrap from.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from rbi.agents.interface import Batch, Percept, Trace
from rbi.agents.settings import AgentSettings, ValueSettings
from rbi.nn.heads import HistogramHead
from rbi.nn.inputs import Inputs
from rbi.nn.networks import Network, NetworkInputs
from rbi.rl.masks import masked
from rbi.rl.returns import ValueScale, n_step_returns
from rbi.rl.rewards import clip_rewards, training_rewards
from rbi.rl.window import Window
from rbi.spaces.description import ACTION_MASK


class RecordedSteps:
    """Each learning step t, paired with the step t + `ahead` that it bootstraps from. All are [L, B]."""

    action: Tensor
    valid: Tensor
    """False for padding."""
    cut: Tensor
    """Whether the return ends with this step."""
    ahead: Tensor
    """n, or fewer where the return or the episode ends sooner."""
    n_step_reward: Tensor
    """The sum of gamma^k r_{t+k} for k < ahead."""
    n_step_discount: Tensor
    """gamma^ahead, or 0 where the return has ended."""
    action_mask: Tensor | None = None
    """[L, B, A], with `env.action_mask`: what step t allows, and the action that it took."""
    next_action_mask: Tensor | None = None
    """What step t + `ahead` allows."""

    def __init__(self, trace: Trace, settings: ValueSettings) -> None:
        self.window = window = settings.window
        self.scale = ValueScale(settings.rescale)
        self.fields = trace.fields
        rewards, cut = training_rewards(trace.fields, settings)
        start = window.burn_in
        self.n_step_reward, self.n_step_discount, self.ahead = n_step_returns(
            rewards[start:], cut[start:], trace.acted[start:], gamma=settings.gamma, n=window.look_ahead
        )
        self.valid = self.now(trace.acted)
        self.cut = self.now(cut)
        self.action = self.now(trace.fields["action"]).long()
        if settings.env.action_mask:
            masks = trace.fields[ACTION_MASK]
            # Padding has the action 0, whose value must stay an ordinary number.
            self.action_mask = self.now(masks).scatter(-1, self.action.unsqueeze(-1), True)
            self.next_action_mask = self.later(masks)

    def now(self, values: Tensor) -> Tensor:
        """Those of step t, from [T, B, ...]."""
        return values[self.window.burn_in : self.window.burn_in + self.window.length]

    def later(self, values: Tensor) -> Tensor:
        """Those of step t + `ahead`, from [T, B, ...] or from its part after the burn-in."""
        first = len(values) - self.window.length - self.window.look_ahead
        length, columns = self.ahead.shape
        rows = torch.arange(first, first + length, device=values.device).unsqueeze(1) + self.ahead
        return values[rows, torch.arange(columns, device=values.device)]


class Steps(RecordedSteps):
    """Steps with their observations, so that networks can be unrolled over them."""

    batch: Batch

    def __init__(
        self, batch: Batch, settings: ValueSettings, inputs: Inputs, context: Tensor | None = None
    ) -> None:
        super().__init__(batch, settings)
        self.batch = batch
        self._inputs = inputs
        self._context = context
        self._previous_reward = clip_rewards(batch.previous_reward, settings)

    def unroll(self, network: Network, memory: Tensor) -> "Unrolled":
        """Run a network from the stored `memory`, through its own burn-in and over the learning steps."""
        reads_more = network.memory_size or network.reads_previous_step or self._context is not None
        if self.window.length == 1 and not reads_more:
            return _Transition(self, network, memory)
        return _Sequence(self, network, memory)

    @cached_property
    def _all_inputs(self) -> NetworkInputs:
        observations = self._inputs(self.batch.observations)
        return NetworkInputs(observations, self.batch.previous_action, self._previous_reward, self._context)

    @cached_property
    def _inputs_now(self) -> NetworkInputs:
        return self._inputs_of_one_row(torch.zeros_like(self.ahead))

    @cached_property
    def _inputs_later(self) -> NetworkInputs:
        return self._inputs_of_one_row(self.ahead)

    def _inputs_of_one_row(self, ahead: Tensor) -> NetworkInputs:
        """Without the cost of the rows that the target skips."""
        observations = self.batch.observations
        stack = len(observations) - self.window.rows + 1
        rows = torch.arange(stack, device=ahead.device).unsqueeze(1) + self.window.burn_in + ahead
        flat = rows * ahead.shape[1] + torch.arange(ahead.shape[1], device=ahead.device)
        chosen = observations.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, flat.shape)
        return NetworkInputs(self._inputs(chosen), self.action, self.n_step_reward)  # Neither is read.


class Unrolled(ABC):
    """One network over a batch's learning steps, all [L, B, ...]. What is not asked for is not computed.

    `next_...` is at the step that each one bootstraps from, and has no gradient. In `q` and `next_q`, a
    masked action is worth so little that no maximum or softmax takes it.
    """

    def __init__(self, steps: Steps, network: Network, memory: Tensor) -> None:
        self._steps = steps
        self._network = network
        self._memory = memory
        self._with_gradient = torch.is_grad_enabled()  # Not as it may be where they are first asked for.

    @cached_property
    def features(self) -> Tensor:
        """What the head reads."""
        with torch.set_grad_enabled(self._with_gradient):
            return self._features_now()

    @cached_property
    def q(self) -> Tensor:
        """What the head gives: for most agents [L, B, A], in the network's units."""
        with torch.set_grad_enabled(self._with_gradient):
            return _masked(self._outputs, self._steps.action_mask)

    @cached_property
    def next_q(self) -> Tensor:
        return _masked(self._next_outputs(), self._steps.next_action_mask)

    @cached_property
    def _outputs(self) -> Tensor:
        head = self._network.head
        with torch.set_grad_enabled(self._with_gradient):
            return head.mean(self.logits) if isinstance(head, HistogramHead) else head(self.features)

    @cached_property
    def logits(self) -> Tensor:
        """[L, B, A, bins], only with `histogram.bins`. `q` is then the mean of each histogram."""
        with torch.set_grad_enabled(self._with_gradient):
            return self._network.head.get_submodule("logits")(self.features)

    @property
    @abstractmethod
    def next_features(self) -> Tensor: ...

    @abstractmethod
    def _next_outputs(self) -> Tensor: ...

    @abstractmethod
    def _features_now(self) -> Tensor: ...


def _masked(outputs: Tensor, mask: Tensor | None) -> Tensor:
    """A subclass may unroll a network whose head is not for actions."""
    return masked(outputs, mask) if mask is not None and outputs.shape[:3] == mask.shape else outputs


class _Transition(Unrolled):
    def _features_now(self) -> Tensor:
        return self._network.features(self._steps._inputs_now, self._memory)[0]

    @cached_property
    @torch.no_grad()
    def next_features(self) -> Tensor:
        return self._network.features(self._steps._inputs_later, self._memory)[0]

    @torch.no_grad()
    def _next_outputs(self) -> Tensor:
        return self._network.head(self.next_features)


class _Sequence(Unrolled):
    def _features_now(self) -> Tensor:
        window = self._steps.window
        inputs = self._steps._all_inputs
        memory = burn_in(self._network, inputs, self._memory, self._steps.batch.acted, window)
        features, self._last_memory = self._network.features(
            inputs.between(window.burn_in, -window.look_ahead), memory
        )
        return features

    @cached_property
    @torch.no_grad()
    def next_features(self) -> Tensor:
        return self._steps.later(torch.cat([self.features, self._last_features]))

    @torch.no_grad()
    def _next_outputs(self) -> Tensor:
        return self._steps.later(torch.cat([self._outputs, self._network.head(self._last_features)]))

    @cached_property
    def _last_features(self) -> Tensor:
        """Of the n rows after the learning steps, once those have been run."""
        window = self._steps.window
        inputs = self._steps._all_inputs.between(-window.look_ahead, window.rows)
        return self._network.features(inputs, self._last_memory)[0]


@torch.no_grad()
def burn_in(network: Network, inputs: NetworkInputs, memory: Tensor, acted: Tensor, window: Window) -> Tensor:
    """Advance the stored memory [B, memory_size] to the first learning step. `acted` is the batch's.

    Early in an episode the burn-in is shorter by whole periods, and that padding must not count.
    """
    if network.memory_size:
        for start, stop in pairwise(sorted({0, *range(window.burn_in, 0, -window.period)})):
            _, advanced = network.features(inputs.between(start, stop), memory)
            memory = torch.where(acted[start].unsqueeze(1), advanced, memory)
    return memory


def acting_inputs(percept: Percept, inputs: Inputs, settings: AgentSettings) -> NetworkInputs:
    """What a network reads of one step of a player's environments."""
    reward = clip_rewards(percept.previous_reward, settings)
    return NetworkInputs(inputs(percept.observations), percept.previous_action[None], reward[None])
