"""The algorithms. Their settings load without torch, so that commands start quickly."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from rbi.agents.agent57.settings import Agent57Settings
from rbi.agents.apex import ApexSettings
from rbi.agents.ddpg.settings import DDPGSettings
from rbi.agents.ppo.settings import PPOSettings
from rbi.agents.r2d2 import R2D2Settings
from rbi.agents.rainbow.settings import RainbowSettings
from rbi.agents.rbi.settings import RBISettings, RecurrentRBISettings
from rbi.agents.settings import AgentSettings
from rbi.config import own_code
from rbi.config.validation import validate
from rbi.errors import UsageError, suggestion

AGENTS: dict[str, type[AgentSettings]] = {
    "r2d2": R2D2Settings,
    "rbi": RBISettings,
    "rbi_rnn": RecurrentRBISettings,
    "apex": ApexSettings,
    "rainbow": RainbowSettings,
    "ppo": PPOSettings,
    "agent57": Agent57Settings,
    "ddpg": DDPGSettings,
}
ENTRY_POINTS = "rbi.agents"


def parse_settings(tree: Mapping[str, Any]) -> AgentSettings:
    """Check settings against the type of the agent that they name."""
    if not (name := str(tree.get("agent") or "")):
        raise UsageError(f"'agent' must be set. The agents are: {', '.join(AGENTS)}.")
    if name.lower() in AGENTS:
        name, kind = name.lower(), AGENTS[name.lower()]
    elif path := own_code.import_path_of(name, ENTRY_POINTS):
        name, kind = name if path == name else name.lower(), _own_settings_type(path)
    else:
        known = [*AGENTS, *own_code.entry_points(ENTRY_POINTS)]
        raise UsageError(
            f"Unknown agent '{name}'.{suggestion(name, known)} The agents are: {', '.join(known)}. "
            "Name your own as module:Class."
        )
    return validate({**tree, "agent": name}, kind, AGENTS)


def class_of(settings: AgentSettings) -> type:
    own = None if settings.agent in AGENTS else own_code.import_path_of(settings.agent, ENTRY_POINTS)
    return own_code.import_named(own, "agent") if own else pkgutil.resolve_name(settings.implementation)


def _own_settings_type(path: str) -> type[AgentSettings]:
    found = own_code.import_named(path, "agent")
    from rbi.agents.interface import Agent

    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UsageError(f"agent: '{path}' is no subclass of rbi.extend.Agent.")
    if found.__abstractmethods__:
        raise UsageError(f"agent: '{path}' does not define {', '.join(sorted(found.__abstractmethods__))}.")
    kind = own_code.settings_type_of(found, "agent")
    if not (isinstance(kind, type) and issubclass(kind, AgentSettings)):
        raise UsageError(
            f"agent: the type of {found.__name__}.settings is no subclass of rbi.extend.AgentSettings."
        )
    return kind
