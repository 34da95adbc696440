"""What another snapshot makes of a stored episode."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from rbi.agents.interface import Agent, Percept, Seat, Standing
from rbi.inspect.episode import Episode


class Opinion(NamedTuple):
    step: int
    action: int
    """The one that was taken."""
    preferred: int
    stored_value: float | None
    value: float
    actual_return: float
    advantage: float | None
    """Of the action that was taken."""


@torch.no_grad()
def second_opinion(agent: Agent, episode: Episode, on_progress: Callable[[int], None]) -> list[Opinion]:
    """The network sees what the player saw, and builds up its own memory on the way."""
    actor = agent.actor(Seat(0, 1, 1, np.random.default_rng(0), evaluation=True, explain=True))
    stack: deque[np.ndarray] = deque(
        [episode.observations[0]] * agent.spaces.frame_stack, agent.spaces.frame_stack
    )
    memory, previous_action, previous_reward = torch.zeros(1, agent.memory_size), -1, 0.0
    stored_values, opinions = episode.fields.get("value"), []
    for row, (action, observation) in enumerate(
        zip(episode.actions.tolist(), episode.observations, strict=False)
    ):
        stack.append(observation)
        seen = (
            torch.from_numpy(np.stack(stack)[:, None]),
            torch.tensor([previous_action]),
            torch.tensor([previous_reward]),
        )
        decision = actor.act(
            Percept(np.zeros(1, int), *seen, episode.scores[row : row + 1]), memory, Standing()
        )
        found = {**decision.recorded, **decision.details}
        opinions.append(
            Opinion(
                step=episode.first_step + row,
                action=action,
                preferred=int(found["policy"][0].argmax()),
                stored_value=None if stored_values is None else float(stored_values[row]),
                value=float(found["value"][0]),
                actual_return=float(episode.returns[row]),
                advantage=float(found["advantage"][0, action]) if "advantage" in found else None,
            )
        )
        memory, previous_action, previous_reward = decision.memory, action, float(episode.rewards[row])
        on_progress(row)
    return opinions
