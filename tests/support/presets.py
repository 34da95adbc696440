"""Which task suits which built-in agent."""

from rbi.agents import AGENTS

CONTINUOUS_ONLY = [name for name, kind in AGENTS.items() if kind.action_kind == "continuous"]
ONLINE = [name for name, kind in AGENTS.items() if not kind.needs_data]


def small_preset(agent):
    return f"{agent}-pendulum" if agent in CONTINUOUS_ONLY else f"{agent}-cartpole"
