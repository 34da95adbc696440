"""What run.json says of where a run came from: its code, its preset, and the run that it began from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from rbi.config.nearest_preset import NearestPreset
from rbi.config.own_code import FIRST_COPY

FIRST_WEIGHTS = "weights/0.safetensors"
"""Only a run with a parent has it."""


class Code(BaseModel):
    files: dict[str, str] = {}
    """The sha256 of each of the user's source files, under its path in the copy."""
    rbi: str | None = None
    """One sha256 of those of rbi's own source files that play and learn."""
    commit: str | None = None
    repository: str | None = None
    uncommitted: bool = False
    """Whether the copy holds a diff from that commit."""
    not_in_diff: list[str] = []
    """The first of the repository's files that are untracked, or whose changes the diff leaves out."""


class Parent(BaseModel):
    path: str
    id: str | None
    weights_version: int
    updates: int
    env_steps: int


class Imported(BaseModel):
    source: str
    about: dict[str, str] = {}
    """What the source says of itself, such as its author."""
    evaluation_env: dict[str, Any] = {}
    """The keys of `env` that differ where what learns from it is to be scored, if the source names that."""


class Origin(NamedTuple):
    code: Code | None = None
    parent: Parent | None = None
    files: Mapping[str, bytes] = {}
    """What a new run holds from the start, by path within it."""
    preset: NearestPreset | None = None
    imported: Imported | None = None

    @classmethod
    def of(cls, code: Code, copy: Mapping[str, bytes]) -> "Origin":
        return cls(code, files={f"{FIRST_COPY}/{name}": content for name, content in copy.items()})

    def with_parent(self, parent: Parent, weights: bytes) -> "Origin":
        return self._replace(parent=parent, files={**self.files, FIRST_WEIGHTS: weights})
