"""What another snapshot makes of a stored episode."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from rbi.agents.interface import Agent, Percept, Seat, Standing
from rbi.inspect.episode import Episode
from rbi.nn.trunks import set_precision
from rbi.spaces.description import ACTION_MASK

_SAME_ACTION = 0.1  # Continuous actions this close, of a range of 2, count as one.


class Opinion(NamedTuple):
    step: int
    action: int | list[float]
    """The one that was taken."""
    preferred: int | list[float]
    stored_value: float | None
    value: float | None
    actual_return: float
    advantage: float | None
    """Of the action that was taken."""

    @property
    def distance(self) -> float:
        if isinstance(self.action, int):
            return float(self.action != self.preferred)
        return float(np.abs(np.subtract(self.action, self.preferred)).max())

    @property
    def differs(self) -> bool:
        return self.distance > _SAME_ACTION


@torch.no_grad()
def second_opinion(agent: Agent, episode: Episode, on_progress: Callable[[int], None]) -> list[Opinion]:
    """The network sees what the player saw, and builds up its own memory on the way."""
    played_by = {name: float(first) for name in agent.choose() for first in episode.fields.get(name, [])[:1]}
    agent.choices = agent.choices | played_by  # Such as the episode's own arm.
    set_precision(agent.networks, agent.settings.player.precision)
    actor = agent.actor(Seat(0, 1, 1, np.random.default_rng(0), evaluation=True, explain=True))
    spaces = agent.spaces
    start = agent.spaces.no_actions(1)
    stack = deque([episode.observations.packed([0])] * spaces.frame_stack, spaces.frame_stack)
    previous_actions = torch.from_numpy(np.concatenate([start, episode.actions.astype(start.dtype)]))
    previous_rewards = torch.tensor([0.0, *episode.rewards.tolist()])
    memory = torch.zeros(1, agent.memory_size)
    stored_values = episode.fields.get("value")
    masks = torch.tensor(episode.fields[ACTION_MASK]) if agent.settings.env.action_mask else None
    opinions = []
    for row, action in enumerate(episode.actions.tolist()):
        stack.append(episode.observations.packed(row)[None])
        seen = (torch.from_numpy(np.stack(stack)), previous_actions[row, None], previous_rewards[row, None])
        mask = None if masks is None else masks[row, None]
        percept = Percept(np.zeros(1, int), *seen, episode.scores[row, None], np.array([row])).with_mask(mask)
        decision = actor.act(percept, memory, Standing())
        found = {name: values[0] for name, values in {**decision.recorded, **decision.details}.items()}
        has_policy = spaces.discrete and "policy" in found
        opinions.append(
            Opinion(
                step=episode.first_step + row,
                action=action,
                preferred=(found["policy"].argmax() if has_policy else decision.action[0]).tolist(),
                stored_value=None if stored_values is None else float(stored_values[row]),
                value=float(found["value"]) if "value" in found else None,
                actual_return=float(episode.returns[row]),
                advantage=float(found["advantage"][action])
                if spaces.discrete and "advantage" in found
                else None,
            )
        )
        memory = decision.memory
        on_progress(row)
    return opinions
