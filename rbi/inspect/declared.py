"""The spaces that a run's environment declares, also if the run is too old to record them."""

from collections.abc import Sequence
from typing import Any

from rbi.errors import UsageError
from rbi.notes import note_once
from rbi.spaces.description import Spaces
from rbi.store.run import Run


def declared_spaces(run: Run) -> Spaces:
    """It runs no code of the user's, so that of an old run it may know only the stored form."""
    env = run.manifest.config["env"]
    if run.spaces.env_observation_space or env["id"].startswith("ALE/"):
        return run.spaces
    reason = ""
    if _is_gymnasiums_own(env):
        try:
            return _ask(run)
        except UsageError as error:
            reason = f" ({error})"
    note_once(
        f"{run.path} is too old to record the spaces of {env['id']}{reason}. So vectors are flat float32, "
        "states one-hot, channels last and nested parts under dotted names. To ask the environment, which "
        "runs its code, give `rbi export` --build-env, or `open_run` build_env=True."
    )
    return run.spaces


def ask_environment(run: Run, overrides: Sequence[str] = ()) -> None:
    """Build it, unless `run.spaces` has its spaces already. `overrides` may give a `python_path`."""
    from rbi.config.own_code import extend_import_path
    from rbi.config.sources import merge, read_overrides
    from rbi.provenance import offering_copy

    if not run.spaces.env_observation_space:
        extend_import_path(merge(run.manifest.config, read_overrides(overrides)))
        with offering_copy(run):
            _ask(run)


def _ask(run: Run) -> Spaces:
    """The answer is kept in memory only."""
    from rbi.config.settings import EnvSettings
    from rbi.config.validation import validate_section
    from rbi.envs.make import check_unchanged

    settings = validate_section(run.manifest.config["env"], EnvSettings, "env.", str(run.path))
    run.manifest = run.manifest.model_copy(update={"spaces": check_unchanged(settings, run.spaces)})
    return run.spaces


def _is_gymnasiums_own(env: dict[str, Any]) -> bool:
    import gymnasium

    spec = gymnasium.registry.get(env["id"])
    return (
        spec is not None and str(spec.entry_point).startswith("gymnasium.envs.") and not env.get("wrappers")
    )
