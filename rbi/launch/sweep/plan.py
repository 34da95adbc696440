"""Gives each combination its run, which the study may have already. All are checked before any is made."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rbi.agents import parse_settings
from rbi.agents.settings import AgentSettings
from rbi.config.grid import Combination, split_override
from rbi.config.resume import shapes_learning
from rbi.config.sources import Tree, config_path, flatten, read_overrides
from rbi.errors import UsageError
from rbi.launch import prepare
from rbi.launch.offline import require_data
from rbi.launch.sweep.names import folder_name
from rbi.spaces.description import Spaces
from rbi.store.run import Run
from rbi.store.study import Study

_MOST_ADDED_KEYS = 3
_MOST_ERRORS = 5

Item = TypeVar("Item")
Result = TypeVar("Result")
Check = Callable[[Path, AgentSettings], None]


@dataclass
class PlannedRun:
    path: Path
    settings: AgentSettings
    variant: str | None = None
    spaces: Spaces | None = None
    """Set if the run is yet to be created."""


@dataclass
class Plan:
    study: Study
    runs: list[PlannedRun]
    keys: set[str]

    def create(self) -> None:
        record = self.study.record
        record.keys = sorted(self.keys)
        for run in self.runs:
            if run.spaces:  # A deleted run may have had this name.
                record.variants.pop(run.path.name, None)
                record.failures.pop(run.path.name, None)
            if run.variant:
                record.variants[run.path.name] = run.variant
        self.study.save()
        prepare.create_runs((run.path, run.settings, run.spaces) for run in self.runs if run.spaces)


def plan_stored(study: Study, overrides: Sequence[str], check: Check) -> Plan:
    """Every run that the study has, with its own settings."""
    for word in overrides:
        several = len(split_override(word)[1]) > 1
        if several or any(k in study.record.keys or _is_fixed(k) for k in flatten(read_overrides([word]))):
            raise UsageError(f"'{word}' asks for new runs, so give the CONFIG too.")
    runs = _all_or_none(
        lambda path: PlannedRun(path, prepare.settings_for(path, None, overrides)),
        [(path.name, path) for path in study.runs()],
    )
    _check_all(runs, [run.path.name for run in runs], check)
    return Plan(study, runs, set(study.record.keys))


def plan(
    study: Study,
    combinations: Sequence[Combination],
    check: Check,
    check_memory: prepare.CheckMemory | None = None,
) -> Plan:
    """A run is found by its settings, so neither the spelling of a value nor a new key hides it."""
    manifests = [Run.open(path).manifest for path in study.runs()]
    # Only these may have values that no command gave, which the study's new runs must then share.
    old = [manifest.config for manifest in manifests if manifest.defaults_version == 0]

    def settings_of(each: Combination) -> AgentSettings:
        overrides = [*each.fixed, *each.chosen]
        if old:
            overrides = prepare.without_sticky_id(each.config, overrides)
        return prepare.load_settings(each.config, overrides, each.folder, old)

    settings = _all_or_none(settings_of, [(each.label, each) for each in combinations])
    wanted = [flatten(each.model_dump(mode="json")) for each in settings]
    stored = _stored_configs(study, {each.agent for each in settings})

    given = {key for each in combinations for key in flatten(read_overrides(each.chosen))}
    keys = {*study.record.keys, *_free_keys_that_differ(wanted, combinations)}
    keys |= _differing([*wanted, *stored.values()], filter(_is_fixed, given))
    known = {_identity(config, keys): name for name, config in stored.items()}
    names = [known.get(_identity(config, keys)) for config in wanted]

    variants = [each.variant for each in combinations]
    for index in (index for index, name in enumerate(names) if name is None):
        variants[index], more = _place_among(stored, study, wanted[index], combinations[index], keys)
        keys |= more
    taken = {name.lower() for name in stored}
    runs = []
    for name, config, variant, each, own in zip(names, wanted, variants, combinations, settings, strict=True):
        if name is None:
            shown = keys or set(filter(_is_fixed, given))
            words = {key: config[key] for key in sorted(shown) if key in config}
            name = folder_name(variant if variant or words else config_path(each.config).stem, words, taken)
            taken.add(name.lower())
        runs.append(PlannedRun(study.path / name, own, variant))
    _check_all(runs, [each.label for each in combinations], check, check_memory)
    return Plan(study, runs, keys)


def _check_all(
    runs: Sequence[PlannedRun],
    labels: Sequence[str],
    check: Check,
    check_memory: prepare.CheckMemory | None = None,
) -> None:
    checked: dict[str, Spaces] = {}  # Building an emulator is slow, and the seed changes nothing in it.

    def check_one(run: PlannedRun) -> None:
        require_data(run.settings)
        check(run.path, run.settings)
        if not Run.exists(run.path):
            Run.require_unused(run.path)
            if (kind := run.settings.model_dump_json(exclude={"seed"})) not in checked:
                checked[kind] = prepare.check_new_run(run.path, run.settings, check_memory)
            run.spaces = checked[kind]

    _all_or_none(check_one, list(zip(labels, runs, strict=True)))


def _all_or_none(act: Callable[[Item], Result], labelled: Sequence[tuple[str, Item]]) -> list[Result]:
    """Try every one, so that a single message has all the mistakes."""
    results = []
    refused: dict[str, list[str]] = defaultdict(list)
    for label, item in labelled:
        try:
            results.append(act(item))
        except UsageError as error:
            refused[str(error)].append(label)
    if not refused:
        return results
    lines = [f"Nothing is started: {len(labelled) - len(results)} of {len(labelled)} runs are refused."]
    for message, (label, *others) in list(refused.items())[:_MOST_ERRORS]:
        lines.append(f"{label}{f' and {len(others)} more' * bool(others)}: {message}")
    raise UsageError("\n".join(lines))


def _stored_configs(study: Study, agents: set[str]) -> dict[str, Tree]:
    """Keys that are newer than a run take their defaults. The code of other agents need not run for that."""
    configs = {path.name: Run.open(path).manifest.config for path in study.runs()}
    return {
        name: flatten(parse_settings(config).model_dump(mode="json") if config["agent"] in agents else config)
        for name, config in configs.items()
    }


def _is_fixed(key: str) -> bool:
    """Whether another value always means another run. A new stop, say, extends the run that there is."""
    return shapes_learning(key) or key.startswith("offline.")


def _identity(config: Tree, keys: set[str]) -> str:
    return json.dumps({key: x for key, x in config.items() if key in keys or _is_fixed(key)}, sort_keys=True)


def _differing(configs: Sequence[Tree], keys: Iterable[str] | None = None) -> set[str]:
    keys = {key for config in configs for key in config} if keys is None else keys
    return {key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)}


def _free_keys_that_differ(configs: Sequence[Tree], combinations: Sequence[Combination]) -> set[str]:
    """Such as `players`, where nothing else tells two combinations apart."""
    alike: dict[str, list[Tree]] = defaultdict(list)
    first: dict[str, Combination] = {}
    for config, each in zip(configs, combinations, strict=True):
        alike[_identity(config, set())].append(config)
        if (twin := first.setdefault(_identity(config, set(config)), each)) is not each:
            raise UsageError(f"'{twin.label}' and '{each.label}' give the same settings. Leave one out.")
    return {key for group in alike.values() for key in _differing(group)}


def _place_among(
    stored: dict[str, Tree], study: Study, config: Tree, combination: Combination, keys: set[str]
) -> tuple[str | None, set[str]]:
    """A new run's variant, and the further keys that its name needs, as after an edit of its config."""
    variants = study.record.variants
    differing = {
        name: set(filter(_is_fixed, _differing([config, other])))
        for name, other in stored.items()
        if combination.variant in (None, variants.get(name))
    }
    apart = {name: each - keys for name, each in differing.items()}
    nearest = min(apart, key=lambda name: (len(apart[name]), len(differing[name])), default=None)
    if nearest is None:
        return combination.variant, set()
    if len(apart[nearest]) > _MOST_ADDED_KEYS:
        return combination.variant or config_path(combination.config).stem, set()
    return variants.get(nearest), apart[nearest]
