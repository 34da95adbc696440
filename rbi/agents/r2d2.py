"""R2D2: Kapturowski et al., "Recurrent Experience Replay in Distributed Reinforcement Learning".

Double Q-learning (`double_q.py`) with an LSTM, on overlapping sequences that start from a stored state.
"""

from typing import ClassVar

from rbi.agents.settings import DoubleQSettings, SequenceSettings


class R2D2Settings(SequenceSettings, DoubleQSettings):
    implementation: ClassVar[str] = "rbi.agents.double_q:DoubleQ"
