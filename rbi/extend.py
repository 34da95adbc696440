"""The built-in agents to subclass, and the parts of an agent or network. See docs/extending.md."""

from pydantic import Field
from torch import Tensor

from rbi.agents.agent57.agent import Agent57, Agent57Settings
from rbi.agents.apex import ApeX, ApeXSettings
from rbi.agents.bc import BC, BCSettings, Imitator
from rbi.agents.ddpg.agent import DDPG, DDPGSettings
from rbi.agents.ddpg.noise import ProcessNoise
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
from rbi.agents.iql import IQL, IQLSettings
from rbi.agents.ppo import PPO, Iteration, PPOSettings
from rbi.agents.q_agent import QAgent, QTrainer
from rbi.agents.r2d2 import R2D2, R2D2Settings
from rbi.agents.rainbow import Rainbow, RainbowSettings
from rbi.agents.rbi import RBI, RBISettings, RecurrentRBI, RecurrentRBISettings
from rbi.agents.sac import SAC, SACSettings
from rbi.agents.settings import AgentSettings, ExplorationSettings, QSettings
from rbi.agents.steps import RecordedSteps, Steps, Unrolled, burn_in
from rbi.agents.transitions import Transitions, transitions_of
from rbi.config.section import Section
from rbi.config.settings import ReplaySettings
from rbi.nn.critics import Critics
from rbi.nn.heads import DuelingHead, PlainHead
from rbi.nn.inputs import make_inputs, unpack
from rbi.nn.networks import Network, NetworkInputs, TargetAverage, frozen_copy
from rbi.nn.noisy import NoisyLinear, redraw_noise
from rbi.nn.optimiser import Optimiser
from rbi.nn.ranks import weighted_mean
from rbi.nn.settings import (
    MlpSettings,
    NetworkSettings,
    OptimiserSettings,
    RecurrentNetworkSettings,
    TrunkSettings,
)
from rbi.nn.trunks import make_trunk
from rbi.rl.categorical import Support
from rbi.rl.losses import cross_entropy, pick, probability_ratio, regression_losses
from rbi.rl.masks import masked
from rbi.rl.policies import greedy_policy
from rbi.rl.priorities import mixed_priority
from rbi.rl.returns import ValueScale, n_step_returns, rescale, unscale
from rbi.rl.rewards import training_rewards
from rbi.rl.traces import retrace, v_trace_advantages
from rbi.rl.window import Window
from rbi.spaces.description import Spaces

__all__ = [
    "BC",
    "DDPG",
    "IQL",
    "PPO",
    "R2D2",
    "RBI",
    "SAC",
    "Actor",
    "Agent",
    "Agent57",
    "Agent57Settings",
    "AgentSettings",
    "ApeX",
    "ApeXSettings",
    "BCSettings",
    "Batch",
    "Critics",
    "DDPGSettings",
    "Decision",
    "DuelingHead",
    "ExplorationSettings",
    "Explorer",
    "Field",
    "IQLSettings",
    "Imitator",
    "Iteration",
    "Loss",
    "MlpSettings",
    "Network",
    "NetworkInputs",
    "NetworkSettings",
    "NoisyLinear",
    "Optimiser",
    "OptimiserSettings",
    "PPOSettings",
    "Percept",
    "PlainHead",
    "ProcessNoise",
    "QAgent",
    "QSettings",
    "QTrainer",
    "R2D2Settings",
    "RBISettings",
    "Rainbow",
    "RainbowSettings",
    "RecordedSteps",
    "RecurrentNetworkSettings",
    "RecurrentRBI",
    "RecurrentRBISettings",
    "ReplaySettings",
    "SACSettings",
    "Seat",
    "Section",
    "Spaces",
    "Standing",
    "Steps",
    "Support",
    "TargetAverage",
    "Tensor",
    "Trace",
    "Trainer",
    "Transitions",
    "TrunkSettings",
    "Unrolled",
    "Update",
    "ValueScale",
    "Window",
    "burn_in",
    "cross_entropy",
    "frozen_copy",
    "greedy_policy",
    "make_inputs",
    "make_trunk",
    "masked",
    "mixed_priority",
    "n_step_returns",
    "pick",
    "probability_ratio",
    "redraw_noise",
    "regression_losses",
    "rescale",
    "retrace",
    "training_rewards",
    "transitions_of",
    "unpack",
    "unscale",
    "v_trace_advantages",
    "weighted_mean",
]
