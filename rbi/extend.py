"""What your own agent or network is built from. See docs/extending.md."""

from rbi.agents.exploration import Explorer
from rbi.agents.inputs import make_inputs, unpack
from rbi.agents.interface import (
    Actor,
    Agent,
    Batch,
    Decision,
    Percept,
    Seat,
    Standing,
    Trace,
    Trainer,
    Update,
)
from rbi.agents.losses import weighted_mean
from rbi.agents.optimiser import Optimiser
from rbi.agents.returns import n_step_returns
from rbi.agents.rewards import training_rewards
from rbi.agents.settings import AgentSettings, ExplorationSettings, OptimiserSettings, TrunkSettings
from rbi.agents.trunks import make_trunk
from rbi.agents.window import Window
from rbi.config.section import Section
from rbi.config.spaces import Spaces

__all__ = [
    "Actor",
    "Agent",
    "AgentSettings",
    "Batch",
    "Decision",
    "ExplorationSettings",
    "Explorer",
    "Optimiser",
    "OptimiserSettings",
    "Percept",
    "Seat",
    "Section",
    "Spaces",
    "Standing",
    "Trace",
    "Trainer",
    "TrunkSettings",
    "Update",
    "Window",
    "make_inputs",
    "make_trunk",
    "n_step_returns",
    "training_rewards",
    "unpack",
    "weighted_mean",
]
