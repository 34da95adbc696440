"""The algorithms. Their settings load without torch, so that commands start quickly."""

from collections.abc import Mapping
from typing import Any

from rbi.agents.r2d2.settings import R2D2Settings
from rbi.agents.settings import AgentSettings
from rbi.config.validation import validate
from rbi.errors import UsageError, suggestion

AGENTS: dict[str, type[AgentSettings]] = {"r2d2": R2D2Settings}


def parse_settings(tree: Mapping[str, Any]) -> AgentSettings:
    """Check settings against the type of the agent that they name."""
    name = str(tree.get("agent") or "").lower()
    if name not in AGENTS:
        cause = (
            f"Unknown agent '{tree['agent']}'.{suggestion(name, AGENTS)}" if name else "'agent' must be set."
        )
        raise UsageError(f"{cause} The agents are: {', '.join(AGENTS)}.")
    return validate({**tree, "agent": name}, AGENTS[name])
