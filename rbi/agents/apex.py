"""Ape-X: Horgan et al., "Distributed Prioritized Experience Replay".

Double Q-learning (`double_q.py`) with a feed-forward network, on single transitions.
"""

from typing import Any, ClassVar

from rbi.agents.settings import DoubleQSettings
from rbi.config.sources import merge


class ApexSettings(DoubleQSettings):
    implementation: ClassVar[str] = "rbi.agents.double_q:DoubleQ"
    defaults: ClassVar[dict[str, Any]] = merge(
        DoubleQSettings.defaults,
        {
            "batch_size": 512,
            "env": {"training_max_frames": 50_000},
            "player": {"envs": 15},
            "replay": {"priority_exponent": 0.6, "importance_exponent": 0.4},
        },
    )
