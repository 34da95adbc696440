"""`--from`: takes a new run's first weights from another run, and checks that they fit."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

from rbi.agents.settings import AgentSettings
from rbi.config.settings import split_start
from rbi.config.sources import flatten
from rbi.errors import UsageError
from rbi.launch.snapshot_choice import choose_snapshot
from rbi.spaces.description import Spaces
from rbi.store.origin import Parent
from rbi.store.run import Run
from rbi.store.snapshots import Snapshot

log = logging.getLogger(__name__)

_UNITS_OF_VALUES = (
    *("rescale", "reward_scale", "normalise_rewards"),
    *("v_min", "v_max", "histogram.v_min", "histogram.v_max"),
)


class Start(NamedTuple):
    run: Run
    snapshot: Snapshot

    @property
    def record(self) -> Parent:
        return Parent(
            path=str(self.run.path),
            id=self.run.manifest.id,
            weights_version=self.snapshot.version,
            updates=self.snapshot.updates,
            env_steps=self.snapshot.env_steps,
        )


def read_start(start_from: str) -> Start:
    path, version = split_start(start_from)
    before, colon, after = path.rpartition(":")
    if colon and not Run.exists(Path(path)) and Run.exists(Path(before)):
        raise UsageError(f"--from takes RUN:best, RUN:latest or RUN and a version's number, not '{after}'.")
    run = Run.open(Path(path))
    return Start(run, choose_snapshot(run, version, f"--from {path}:VERSION"))


def check_fits(start: Start, settings: AgentSettings, spaces: Spaces) -> None:
    from rbi.launch.sketch import sketch_agent
    from rbi.nn.state import shape_differences

    lines = shape_differences(sketch_agent(settings, spaces).networks, start.snapshot.weights)
    spaces_lines = [
        f"  {key}: {theirs} stored, {ours} here"
        for key, (theirs, ours) in start.run.spaces.differences(spaces).items()
    ]
    if lines or spaces_lines:
        config = start.run.manifest.config
        raise UsageError(
            "\n".join(
                [
                    f"The weights of {start.run.path} ({config['agent']} on {config['env']['id']}) "
                    f"do not fit {settings.agent} on {settings.env.id}.",
                    *(["These layers differ:", *lines] if lines else []),
                    *(["The spaces differ:", *spaces_lines] if spaces_lines else []),
                ]
            )
        )
    _warn_of_other_units(start, settings)


def _warn_of_other_units(start: Start, settings: AgentSettings) -> None:
    theirs, ours = flatten(start.run.manifest.config), flatten(settings.model_dump(mode="json"))
    for key in _UNITS_OF_VALUES:
        if key in theirs and key in ours and theirs[key] != ours[key]:
            log.warning(
                "%s learned its values with %s=%s, so here, with %s, they start out wrong",
                *(start.run.path, key, json.dumps(theirs[key]), json.dumps(ours[key])),
            )
