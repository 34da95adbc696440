"""evaluation/results/<version>.json: how one snapshot scored during training."""

from pathlib import Path

from pydantic import BaseModel

from rbi.store import files
from rbi.store.run import Run


class Evaluation(BaseModel):
    weights_version: int
    updates: int
    env_steps: int
    sticky_actions: float
    mean: float
    std: float
    min: float
    max: float
    mean_length: float
    scores: list[float]
    diagnostics: dict[str, float]
    variant_means: dict[str, float] = {}
    """Mean scores of the agent's other ways to act, such as RBI's learned behaviour."""
    cpu_seconds: float
    folder: int | None
    """The folder under evaluation/ that holds its episodes, if they were stored."""


def _result_path(run: Run, version: int) -> Path:
    return run.evaluation / "results" / f"{version}.json"


def write_evaluation(run: Run, requested_version: int, evaluation: Evaluation) -> None:
    path = _result_path(run, requested_version)
    files.write_record(path, evaluation)
    files.announce(path.parent)


def read_evaluation(run: Run, version: int) -> Evaluation | None:
    return files.read_status(_result_path(run, version), Evaluation)


def read_evaluations(run: Run) -> list[Evaluation]:
    versions = files.numbers_in(run.evaluation / "results", ".json")
    return [evaluation for version in versions if (evaluation := read_evaluation(run, version))]
