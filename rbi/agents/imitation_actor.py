"""The actor of BC and IQL. Evaluations take the likeliest action, and players draw from pi."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rbi.agents.checks import read_with_policy, require_shape
from rbi.agents.details import brief
from rbi.agents.exploration import Explorer
from rbi.agents.interface import Decision, Percept, Seat, Standing
from rbi.agents.settings import ExplorationSettings
from rbi.rl.distributions import Categoricals, ClippedGaussian
from rbi.rl.masks import masked

if TYPE_CHECKING:
    from rbi.agents.bc import Imitator

_NO_EPSILON = ExplorationSettings(kind="schedule", start=0, end=0, random_warmup=0)
_LEAST_PROBABILITY = 1e-30


class ImitationActor:
    def __init__(self, agent: "Imitator", seat: Seat) -> None:
        self._agent = agent
        self._seat = seat
        self._explorer = Explorer(_NO_EPSILON, seat)  # For an evaluation's rare random action.

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent, seat, spaces = self._agent, self._seat, self._agent.spaces
        agent.updates = standing.updates
        if seat.evaluation:
            followed = policy = agent.intended_policy(percept, memory)[0]
        else:
            policy = agent.pi(agent.inputs(percept.observations)[0], percept.action_mask)
            policy = policy if spaces.continuous else policy.exp()
            followed = agent.exploring_policy(policy)
            require_shape(agent, "the policy", followed, policy.shape)
        recorded: dict[str, np.ndarray] = {}
        details: dict[str, np.ndarray] = {}
        epsilon = np.zeros(len(policy))
        if spaces.discrete:
            intended, acting = read_with_policy(agent, [policy], followed)
            action, recorded["behaviour_prob"], acting, _, epsilon = self._explorer.choose(
                acting, percept, standing
            )
            details = (
                {"policy": intended, "acting_policy": acting} if seat.explain else brief("policy", intended)
            )
        elif spaces.continuous:
            action = (followed.cpu() if seat.evaluation else self._draw_values(followed.cpu())).numpy()
        else:
            action = self._draw_parts(
                masked(followed.clamp(min=_LEAST_PROBABILITY).log(), percept.action_mask)
            )
        if seat.evaluation and (values := agent.values(percept, torch.from_numpy(action).to(policy.device))):
            details |= dict(zip(values, torch.stack(list(values.values())).cpu().numpy(), strict=True))
        return Decision(action, recorded, memory, epsilon, details)

    def _draw_values(self, policy: Tensor) -> Tensor:
        size = self._agent.spaces.action_size
        noise = self._seat.rng.standard_normal((len(policy), size), np.float32)
        return ClippedGaussian(size).draw(policy, torch.from_numpy(noise))

    def _draw_parts(self, logits: Tensor) -> np.ndarray:
        noise = torch.from_numpy(self._seat.rng.gumbel(size=logits.shape))
        return Categoricals(self._agent.spaces.action_parts).draw(logits.cpu(), noise).numpy()
