"""Recurrent dueling double Q-learning on n-step returns."""

import numpy as np
import torch
from torch import Tensor, nn

from rbi.agents.diagnostics import value_diagnostics
from rbi.agents.exploration import Explorer
from rbi.agents.inputs import Inputs
from rbi.agents.interface import (
    Agent,
    Batch,
    Decision,
    Percept,
    Seat,
    Standing,
    Trace,
    Trainer,
    Update,
    Window,
)
from rbi.agents.losses import pick, regression_losses, weighted_mean, window_priorities
from rbi.agents.networks import DuelingHead, Network, Sight
from rbi.agents.optimiser import Optimiser
from rbi.agents.r2d2.settings import R2D2Settings
from rbi.agents.returns import ValueScale
from rbi.agents.unroll import SeenSteps, Steps
from rbi.config.spaces import Spaces


class R2D2(Agent):
    settings: R2D2Settings

    def __init__(self, settings: R2D2Settings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.inputs = Inputs(spaces, settings.network.normalise)
        self.q = Network(spaces, settings.network, DuelingHead)
        self.networks = nn.ModuleDict({"inputs": self.inputs, "q": self.q})
        self.window = Window(settings.burn_in, settings.length, settings.n_step, settings.period)
        self.memory_size = self.q.memory_size
        self.recorded = {"behaviour_prob": (), "q": (), "value": ()}

    def actor(self, seat: Seat) -> "GreedyActor":
        return GreedyActor(self, seat)

    def trainer(self) -> "DoubleQTrainer":
        return DoubleQTrainer(self)

    def first_priorities(self, trace: Trace) -> Tensor:
        steps = Steps(trace, self.window, self.settings)
        return self.priorities(steps, *steps.recorded_errors(trace))

    def priorities(self, steps: Steps, errors: Tensor, targets: Tensor) -> Tensor:
        return window_priorities(errors, steps.valid, targets if self.settings.relative_priority else None)


class GreedyActor:
    def __init__(self, agent: R2D2, seat: Seat) -> None:
        self._agent = agent
        self._explorer = Explorer(agent.settings.exploration, seat)
        self._one_hot = np.eye(agent.spaces.action_size, dtype=np.float32)

    def act(self, percept: Percept, memory: Tensor, standing: Standing) -> Decision:
        agent = self._agent
        outputs, memory = agent.q(Sight.of(percept, agent.inputs, agent.settings), memory)
        greedy = outputs[0].cpu().numpy().argmax(1)
        q = ValueScale(agent.settings.rescale).to_rewards(outputs[0]).cpu().numpy()  # [K, A]
        choice = self._explorer.choose(self._one_hot[greedy], percept, standing)
        recorded = {
            "behaviour_prob": choice.probability,
            "q": q[np.arange(len(q)), choice.action],
            "value": q.max(1),
        }
        return Decision(choice.action, recorded, memory, choice.epsilon)


class DoubleQTrainer(Trainer):
    def __init__(self, agent: R2D2) -> None:
        super().__init__()
        self._agent = agent
        self.networks = agent.networks
        self.target = agent.q.frozen_copy()
        self.optimiser = Optimiser(agent.q, agent.settings)

    def update(self, batch: Batch, updates: int, diagnose: bool) -> Update:
        agent, settings = self._agent, self._agent.settings
        if updates == 0:
            agent.inputs.calibrate(batch.observations)
        if updates % settings.target_updates == 0:
            self.target.load_state_dict(agent.q.state_dict())

        steps = SeenSteps(batch, agent.window, settings, agent.inputs)
        online, target = steps.run(agent.q, batch.memory), steps.run(self.target, batch.memory)
        with torch.no_grad():
            best = (online if settings.double else target).later.argmax(-1)
            targets = steps.targets(steps.scale.to_rewards(pick(target.later, best)))
        errors = targets - pick(online.now, steps.action)  # [L, B]
        loss = weighted_mean(regression_losses(errors, settings.huber), batch.weights, steps.valid)
        self.optimiser.minimise(loss)

        metrics = {"lr": self.optimiser.lr}
        if diagnose:
            metrics |= value_diagnostics(steps, online.now, targets, online.now.argmax(-1))
        return Update(loss.detach(), agent.priorities(steps, errors, targets), metrics)
