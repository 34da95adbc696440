"""PPO's actors: one for each kind of action."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rbi.agents.checks import read_with_policy, require_shape
from rbi.agents.details import brief
from rbi.agents.exploration import sample_actions
from rbi.agents.interface import Decision, Percept, Seat, Standing
from rbi.rl.distributions import Categoricals, ClippedGaussian
from rbi.rl.masks import masked, restricted

if TYPE_CHECKING:
    from rbi.agents.ppo import PPO

_LEAST_PROBABILITY = 1e-30


class SamplingActor:
    def __init__(self, agent: "PPO", seat: Seat) -> None:
        self._agent = agent
        self._seat = seat

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent = self._agent
        agent.updates = standing.updates
        intended, _ = agent.intended_policy(percept, memory)
        followed = intended if self._seat.evaluation else agent.exploring_policy(intended)
        policy, acting = read_with_policy(agent, [intended], followed)
        if percept.action_mask is not None:
            acting = restricted(torch.from_numpy(acting), percept.action_mask.cpu()).numpy()
        action, probability = sample_actions(acting, self._seat.rng)
        details = brief("policy", policy)
        if self._seat.explain:
            details = {"policy": policy, "acting_policy": acting, "value": _value(agent, percept)}
        return Decision(action, {"behaviour_prob": probability}, memory, np.zeros(len(action)), details)


class PartsActor:
    def __init__(self, agent: "PPO", seat: Seat) -> None:
        self._agent = agent
        self._seat = seat
        self._parts = Categoricals(agent.spaces.action_parts)

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent, parts, count = self._agent, self._parts, len(percept.envs)
        agent.updates = standing.updates
        intended, _ = agent.intended_policy(percept, memory)
        followed = intended if self._seat.evaluation else agent.exploring_policy(intended)
        require_shape(agent, "the policy", followed, [count, parts.size])
        logits = followed.clamp(min=_LEAST_PROBABILITY).log()
        acting = parts.policy(masked(logits, percept.action_mask)).cpu()
        action = parts.draw(acting, torch.from_numpy(self._seat.rng.gumbel(size=acting.shape)))
        recorded = {"behaviour_log_prob": parts.log_prob(acting, action).numpy()}
        details = {}
        if self._seat.explain:
            details = {"policy": intended.cpu().numpy(), "value": _value(agent, percept)}
        return Decision(action.numpy(), recorded, memory, np.zeros(count), details)


class GaussianActor:
    """An evaluation takes the mean, and so with a probability of 1."""

    def __init__(self, agent: "PPO", seat: Seat) -> None:
        self._agent = agent
        self._seat = seat
        self._gaussian = ClippedGaussian(agent.spaces.action_size)

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent, gaussian, count = self._agent, self._gaussian, len(percept.envs)
        agent.updates = standing.updates
        policy = agent.policy.feed_forward(agent.inputs(percept.observations)[0])
        require_shape(agent, "what make_head's module gives for one step", policy, [count, gaussian.size])
        if self._seat.evaluation:
            action, log_prob = agent.intended_policy(percept, memory)[0].cpu(), torch.zeros(count)
        else:
            followed = agent.exploring_policy(policy)
            require_shape(agent, "the policy", followed, policy.shape)
            followed = followed.cpu()
            noise = self._seat.rng.standard_normal((count, agent.spaces.action_size), np.float32)
            action = gaussian.draw(followed, torch.from_numpy(noise))
            log_prob = gaussian.log_prob(followed, action)
        details = {"value": _value(agent, percept)} if self._seat.explain else {}
        recorded = {"behaviour_log_prob": log_prob.numpy()}
        return Decision(action.numpy(), recorded, memory, np.zeros(count), details)


def _value(agent: "PPO", percept: Percept) -> np.ndarray:
    return agent.value.feed_forward(agent.inputs(percept.observations)[0])[:, 0].cpu().numpy()
