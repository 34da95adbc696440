"""Checks what an actor returns. The learner would refuse the shard, but far from the cause."""

from collections.abc import Mapping

import numpy as np

from rbi.agents.interface import Agent, Decision
from rbi.errors import RunError, UsageError
from rbi.layout import RESERVED_NAMES
from rbi.spaces.description import ACTION_MASK


class DecisionCheck:
    def __init__(self, agent: Agent, evaluation: bool = False) -> None:
        self._agent = agent
        self._name = f"Agent {agent.settings.agent}"
        self._may_overflow = evaluation  # Overflowing weights still get a score.
        self._shapes: dict[str, tuple[int, ...]] | None = None

    def copy_of(self, decision: Decision, count: int, masks: np.ndarray | None = None) -> Decision:
        """A copy, since an actor may reuse its arrays. `recorded` joins `details`."""
        action = np.array(decision.action)
        spaces = self._agent.spaces
        if action.shape[:1] != (count,) or not spaces.allows(action):
            most = spaces.action_size - 1 if spaces.discrete else [size - 1 for size in spaces.action_parts]
            allowed = "within [-1, 1]" if spaces.continuous else f"integers from 0 to {most}"
            raise UsageError(
                f"{self._name} chose the actions {np.array2string(action, threshold=8)}. "
                f"They must be {allowed}, in the shape {[count, *spaces.action_shape]}."
            )
        if masks is not None and (illegal := spaces.masked_out(action, masks)).any():
            raise UsageError(
                f"{self._name} chose the action {action[illegal][0]}, which env.action_mask forbids. "
                "Its actor must obey percept.action_mask, and its targets batch.fields['action_mask']."
            )
        fields = {
            name: np.array(values) for name, values in {**decision.details, **decision.recorded}.items()
        }
        if self._shapes is None:
            self._shapes = self._first_shapes(fields)
        shapes = self._shapes
        for name, shape in shapes.items():
            if name not in fields or fields[name].shape != (count, *shape):
                raise UsageError(
                    f"{self._name} must record '{name}' in the shape {[count, *shape]}, at every step."
                )
        for name in self._agent.recorded:
            if not (self._may_overflow or np.isfinite(fields[name]).all()):
                raise RunError(f"{self._name} recorded a NaN or an infinity as '{name}'.")
        details = {name: fields[name] for name in shapes}
        return Decision(action, {}, decision.memory, np.full(count, decision.epsilon, float), details)

    def _first_shapes(self, fields: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
        shapes = {name: values.shape[1:] for name, values in fields.items()} | dict(self._agent.recorded)
        reserved = RESERVED_NAMES | ({ACTION_MASK} if self._agent.settings.env.action_mask else set())
        for name in shapes:
            if name in reserved or not name.isidentifier():
                raise UsageError(f"{self._name} cannot record a field named '{name}'. Choose another name.")
            if name in fields and fields[name].dtype.kind not in "biuf":
                raise UsageError(f"{self._name} must record '{name}' as numbers.")
        return shapes
