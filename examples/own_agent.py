"""An agent of your own: soft Q-learning, which acts by a softmax over its values.

rbi train examples/own_agent.yaml --run runs/own-agent temperature=0.05
"""

import copy

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rbi import extend


class SoftQSettings(extend.AgentSettings):
    temperature: float = Field(0.1, gt=0, description="How far the policy is from greedy.")
    n_step: int = Field(3, ge=1, description="Rewards summed before bootstrapping.")
    target_updates: int = Field(50, ge=1, description="Updates between copies to the target network.")
    network: extend.TrunkSettings = extend.TrunkSettings()

    @property
    def window(self) -> extend.Window:
        return extend.Window(burn_in=0, length=1, look_ahead=self.n_step, period=1)


class SoftQ(extend.Agent):
    settings: SoftQSettings  # This annotation says what a config may set.

    def __init__(self, settings: SoftQSettings, spaces: extend.Spaces) -> None:
        super().__init__(settings, spaces)
        self.inputs = extend.make_inputs(spaces, settings.network)
        trunk = extend.make_trunk(spaces, settings.network)
        self.q = nn.Sequential(trunk, nn.Linear(trunk.size, spaces.action_size))
        self.networks = nn.ModuleList([self.inputs, self.q])  # Players get these.

    def actor(self, seat: extend.Seat) -> "SoftActor":
        return SoftActor(self, seat)

    def trainer(self) -> "SoftTrainer":
        return SoftTrainer(self)

    def intended_policy(self, percept: extend.Percept, memory: Tensor) -> tuple[Tensor, Tensor]:
        q = extend.masked(self.q(self.inputs(percept.observations)[0]), percept.action_mask)
        return (q / self.settings.temperature).softmax(-1), memory


class SoftActor:
    def __init__(self, agent: SoftQ, seat: extend.Seat) -> None:
        self.agent = agent
        self.seat = seat

    def act(self, percept: extend.Percept, memory: Tensor, standing: extend.Standing) -> extend.Decision:
        policy, _ = self.agent.intended_policy(percept, memory)
        action = policy.argmax(1) if self.seat.evaluation else policy.multinomial(1)[:, 0]
        details = {"policy": policy.cpu().numpy()}  # The viewer draws it.
        return extend.Decision(action.cpu().numpy(), {}, memory, np.zeros(len(action)), details)


class SoftTrainer(extend.Trainer):
    def __init__(self, agent: SoftQ) -> None:
        super().__init__()  # Checkpoints hold every module that is set below.
        self.agent = agent
        self.networks = agent.networks
        self.target = copy.deepcopy(agent.q)
        self.optimiser = extend.Optimiser(agent.q, agent.settings)

    def update(self, batch: extend.Batch, updates: int, diagnose: bool) -> extend.Update:
        agent = self.agent
        settings = self.agent.settings
        if updates == 0:
            agent.inputs.calibrate(batch.observations)
        if updates % settings.target_updates == 0:
            self.target.load_state_dict(agent.q.state_dict())
        inputs = agent.inputs(batch.observations)  # [n_step + 1, B, ...]. A final observation repeats.
        rewards, cut = extend.training_rewards(batch.fields, settings)
        returns = extend.n_step_returns(rewards, cut, batch.acted, gamma=settings.gamma, n=settings.n_step)
        with torch.no_grad():
            allowed = batch.fields["action_mask"][-1] if settings.env.action_mask else None
            later = extend.masked(self.target(inputs[-1]), allowed)
            value = settings.temperature * (later / settings.temperature).logsumexp(-1)
        q = agent.q(inputs[0]).gather(1, batch.fields["action"][0, :, None].long())[:, 0]
        errors = returns.reward[0] + returns.discount[0] * value - q
        loss = (batch.weights * errors.square()).mean()
        self.optimiser.minimise(loss)
        return extend.Update(loss.detach(), errors.detach().abs(), {"q": q.mean().item()} if diagnose else {})
