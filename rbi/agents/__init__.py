"""The algorithms. Their settings load without torch, so that commands start quickly."""

from collections.abc import Mapping
from typing import Any

from rbi.agents.apex import ApexSettings
from rbi.agents.ppo.settings import PPOSettings
from rbi.agents.r2d2 import R2D2Settings
from rbi.agents.rainbow.settings import RainbowSettings
from rbi.agents.rbi.settings import RBISettings, RecurrentRBISettings
from rbi.agents.settings import AgentSettings
from rbi.config.validation import validate
from rbi.errors import UsageError, suggestion

AGENTS: dict[str, type[AgentSettings]] = {
    "r2d2": R2D2Settings,
    "rbi": RBISettings,
    "rbi_rnn": RecurrentRBISettings,
    "apex": ApexSettings,
    "rainbow": RainbowSettings,
    "ppo": PPOSettings,
}


def parse_settings(tree: Mapping[str, Any]) -> AgentSettings:
    """Check settings against the type of the agent that they name."""
    name = str(tree.get("agent") or "").lower()
    if name not in AGENTS:
        cause = (
            f"Unknown agent '{tree['agent']}'.{suggestion(name, AGENTS)}" if name else "'agent' must be set."
        )
        raise UsageError(f"{cause} The agents are: {', '.join(AGENTS)}.")
    return validate({**tree, "agent": name}, AGENTS[name], AGENTS)
