"""The algorithms, each in a file or a small folder, and how a config names one."""

import functools
import logging
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

from rbi.agents.settings import AgentSettings, BuiltInSettings, QSettings, ValueSettings
from rbi.config import own_code
from rbi.config.section import Section
from rbi.config.settings import IMPORTED
from rbi.config.validation import validate
from rbi.errors import UsageError, suggestion
from rbi.machine.identity import is_supervised

log = logging.getLogger(__name__)

_CLASSES = {
    "r2d2": "rbi.agents.r2d2:R2D2",
    "rbi": "rbi.agents.rbi:RBI",
    "rbi_rnn": "rbi.agents.rbi:RecurrentRBI",
    "apex": "rbi.agents.apex:ApeX",
    "rainbow": "rbi.agents.rainbow:Rainbow",
    "ppo": "rbi.agents.ppo:PPO",
    "agent57": "rbi.agents.agent57.agent:Agent57",
    "ddpg": "rbi.agents.ddpg.agent:DDPG",
    "sac": "rbi.agents.sac:SAC",
    "bc": "rbi.agents.bc:BC",
    "iql": "rbi.agents.iql:IQL",
}


class _SettingsTypes(Mapping[str, type[AgentSettings]]):
    """An agent's file imports torch, so it is loaded only once its settings are asked for."""

    def __getitem__(self, name: str) -> type[AgentSettings]:
        return own_code.settings_type_of(pkgutil.resolve_name(_CLASSES[name]), "agent")

    def __contains__(self, name: object) -> bool:
        return name in _CLASSES

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


AGENTS = _SettingsTypes()
ENTRY_POINTS = "rbi.agents"


def parse_settings(tree: Mapping[str, Any]) -> AgentSettings:
    """Check settings against the type of the agent that they name."""
    if not (name := str(tree.get("agent") or "")):
        raise UsageError(f"'agent' must be set. The agents are: {', '.join(AGENTS)}.")
    if name == IMPORTED:
        raise UsageError(
            "This run holds imported episodes, and has no agent. "
            "`rbi train CONFIG --run NEW --data RUN` learns from them."
        )
    if name.lower() in AGENTS:
        name = name.lower()
        kind = AGENTS[name]
    elif path := own_code.import_path_of(name, ENTRY_POINTS):
        name = name if path == name else name.lower()
        kind = _own_settings_type(path)
    else:
        known = [*AGENTS, *own_code.entry_points(ENTRY_POINTS)]
        raise UsageError(
            f"Unknown agent '{name}'.{suggestion(name, known)} The agents are: {', '.join(known)}. "
            "Name your own as module:Class."
        )
    return validate({**tree, "agent": name}, kind, AGENTS)


def class_of(settings: AgentSettings) -> type:
    if settings.agent in _CLASSES:
        return pkgutil.resolve_name(_CLASSES[settings.agent])
    own = own_code.import_path_of(settings.agent, ENTRY_POINTS)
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
    if issubclass(kind, BuiltInSettings):
        _require_sections(kind)
        if not is_supervised():  # A parent has said it already.
            _warn_of_misspelling(found)
    return kind


def _require_sections(kind: type[BuiltInSettings]) -> None:
    """The built-in code reads its sections' keys, so a subclass may add to them, but not take their names."""
    base = next(each for each in (QSettings, ValueSettings, BuiltInSettings) if issubclass(kind, each))
    for key, field in base.model_fields.items():
        section, own = field.annotation, kind.model_fields[key].annotation
        if _is_subclass(section, Section) and not _is_subclass(own, section):
            raise UsageError(
                f"agent: {kind.__name__}.{key} takes the name of a built-in section. "
                "Give your setting another name."
            )


def _is_subclass(kind: Any, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


@functools.cache
def _warn_of_misspelling(agent: type) -> None:
    from rbi.agents.checks import misspelt_overrides

    for name, near in misspelt_overrides(agent):
        log.warning("rbi never calls %s.%s. Did you mean to override %s?", agent.__name__, name, near)
