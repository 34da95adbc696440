"""Creates and opens a run folder, and names the places inside it."""

import contextlib
import json
import logging
import os
import shutil
import uuid
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator

from rbi.config.corrections import DEFAULTS_VERSION
from rbi.config.nearest_preset import NearestPreset
from rbi.config.own_code import FIRST_COPY, LATER_COPIES
from rbi.config.plain import PlainSettings
from rbi.config.resume import changes, shapes_learning
from rbi.config.settings import Settings
from rbi.errors import DamagedFileError, RunGoneError, UsageError
from rbi.machine.interval import Interval
from rbi.spaces.description import Spaces
from rbi.store import files, identity
from rbi.store.origin import FIRST_WEIGHTS, Code, Imported, Origin, Parent

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""The newest that can be read. A run has version 1 until it has packs."""
MANIFEST_FILE = "run.json"
SHARD_FOLDERS = ("trajectories", "evaluation", "demos")
LOCAL_LOG = "local.log"
STOP_FILE = "stop.json"
STOPPED_BY_USER = "stopped by `rbi stop`"
STOPPED_BY_FILE = "control/stop.json exists"

_RESERVED_STOP_FILE = "stop.reserved"
_MOVE_NOTICED_SECONDS = 2.0

_FOLDERS = (
    "counters",
    "control/deleted",
    "players",
    "trajectories",
    "evaluation/results",
    "weights",
    "checkpoints",
    "metrics",
)
_PACKAGES = ("rbi", "torch", "numpy", "gymnasium", "ale-py")


class _Version(BaseModel):
    format_version: int


class _Id(BaseModel):
    id: str | None = None
    """Tells the run from any other at its path. The first release gave none."""


class Manifest(_Id, _Version):
    config: dict[str, Any]
    spaces: Spaces
    packages: dict[str, str]
    defaults_version: int = 0
    code: Code | None = None
    """None if the run is older than this record."""
    parent: Parent | None = None
    preset: NearestPreset | None = None
    imported: Imported | None = None

    @field_validator("config")
    @classmethod
    def _has_what_readers_need(cls, config: dict[str, Any]) -> dict[str, Any]:
        PlainSettings.model_validate(config)
        return config

    def changes_for(self, config: dict[str, Any]) -> dict[str, Any]:
        """Its fields that change with the config."""
        return {"config": config, "preset": self.preset and self.preset.covering(self.config, config)}

    def encoded(self) -> bytes:
        return (json.dumps(self.model_dump(mode="json"), indent=2) + "\n").encode()


class _StopRequest(BaseModel):
    reason: str


@dataclass
class Run:
    path: Path
    manifest: Manifest

    @staticmethod
    def exists(path: Path) -> bool:
        files.refresh_way_to(path)
        return (path / MANIFEST_FILE).is_file()

    @staticmethod
    def require_unused(path: Path) -> None:
        if any(not name.startswith(f"{MANIFEST_FILE}.") for name in files.names_in(path)):
            raise UsageError(f"{path} is not a run, and is not empty. Choose a new or empty folder.")

    @classmethod
    def create(cls, path: Path, settings: Settings, spaces: Spaces, origin: Origin | None = None) -> "Run":
        origin = origin or Origin()
        manifest = Manifest(
            format_version=1,
            id=uuid.uuid4().hex,
            config=settings.model_dump(mode="json"),
            spaces=spaces,
            packages=_package_versions(),
            defaults_version=DEFAULTS_VERSION,
            code=origin.code,
            parent=origin.parent,
            preset=origin.preset,
            imported=origin.imported,
        )
        cls.require_unused(path)
        had_folder = path.exists()
        identity.release(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            files.publish(path / MANIFEST_FILE, manifest.encoded(), replace=False)
        except OSError as error:
            if isinstance(error, FileExistsError) and cls.exists(path):
                raise UsageError(f"Another process has just created {path}.") from None
            raise UsageError(f"Cannot create the run folder {path}: {error.strerror}.") from None
        run = cls(path, manifest)
        try:
            run.make_folders()
            for name, content in origin.files.items():
                files.make_folder((path / name).parent)
                files.publish(path / name, content)
        except BaseException as error:
            run.remove_unused(had_folder)
            if isinstance(error, OSError):
                raise UsageError(f"Cannot create the run folder {path}: {error.strerror}.") from None
            raise
        files.announce(path)
        return run

    def remove_unused(self, keep_folder: bool) -> None:
        """Undo `create`, so that the corrected command is free to change any setting."""
        with contextlib.suppress(OSError):
            self.manifest_file.unlink()
            shutil.rmtree(self.code, ignore_errors=True)
            (self.path / FIRST_WEIGHTS).unlink(missing_ok=True)
            for folder, _, _ in os.walk(self.path, topdown=False):
                if not (keep_folder and Path(folder) == self.path):
                    os.rmdir(folder)  # It fails on any that holds a file.

    @classmethod
    def open(cls, path: Path) -> "Run":
        files.refresh_way_to(path)
        try:
            version = files.read_record(path / MANIFEST_FILE, _Version)
            if version is not None and version.format_version > FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format version {version.format_version}, which is newer than "
                    f"this rbi reads ({FORMAT_VERSION}). Upgrade rbi."
                )
            manifest = files.read_record(path / MANIFEST_FILE, Manifest)
        except DamagedFileError as error:
            raise UsageError(f"{path} is not a usable run: {error}") from None
        except OSError as error:
            if files.may_pass(error):
                raise
            raise UsageError(f"Cannot read {path / MANIFEST_FILE}: {error.strerror}.") from None
        if manifest is None:
            cause = "it has no run.json" if path.exists() else "it does not exist"
            raise UsageError(f"{path} is not a run: {cause}. `rbi init` or `rbi train` creates one.")
        identity.check_pin(path, manifest.id)
        return cls(path, manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.path, self.manifest)  # Without the open folder.

    def pin(self) -> str:
        """The value of `identity.PIN` for this run's jobs."""
        return identity.pin(self.path, self.manifest.id)

    def hold(self) -> None:
        """From now on, each write and each poll of this process first checks that the run is still there."""
        self.check()
        self._identity.hold()

    def check(self) -> None:
        """Raise RunGoneError if the run has been moved, deleted or replaced."""
        try:
            self._identity.check()
        except (FileNotFoundError, NotADirectoryError):
            raise RunGoneError(self.path, identity.VANISHED) from None

    def owns(self, run_id: str | None) -> bool:
        """Whether a shard with this id may be the run's. The first release's shards have none."""
        return run_id in (None, self.manifest.id)

    @cached_property
    def _identity(self) -> identity.Identity:
        run_id = self.manifest.id
        read_id = partial(_stored_id, self.manifest_file, run_id, Interval(_MOVE_NOTICED_SECONDS))
        return identity.Identity(self.path, run_id, read_id)

    def make_folders(self) -> None:
        """Writers call this first, because copying a run often drops its empty folders."""
        for folder in _FOLDERS:
            files.make_folder(self.path / folder)

    def raise_format(self, version: int) -> None:
        """So that a release which would misread the run refuses it."""
        if self.manifest.format_version < version:
            self._amend(format_version=version)

    def replace_settings(self, settings: Settings) -> None:
        if (config := settings.model_dump(mode="json")) != self.manifest.config:
            changed = changes(self.manifest.config, config)
            self._amend(**self.manifest.changes_for(config))
            for key, (old, new) in changed.items():
                if not shapes_learning(key):  # Those differ only where a key is newer than the run.
                    log.info("%s was %s, and is now %s", key, old, new)

    def _amend(self, **changes: Any) -> None:
        self.check()
        manifest = Run.open(self.path).manifest.model_copy(update=changes)  # It may be newer than ours.
        files.publish(self.manifest_file, manifest.encoded())
        self.manifest = manifest

    @property
    def manifest_file(self) -> Path:
        return self.path / MANIFEST_FILE

    @property
    def spaces(self) -> Spaces:
        return self.manifest.spaces

    @property
    def most_shard_steps(self) -> int:
        player = self.manifest.config["player"]
        return player["shard_steps"] + player["envs"]

    @property
    def counters(self) -> Path:
        return self.path / "counters"

    @property
    def control(self) -> Path:
        return self.path / "control"

    @property
    def players(self) -> Path:
        return self.path / "players"

    @property
    def trajectories(self) -> Path:
        return self.path / "trajectories"

    @property
    def kept(self) -> Path:
        return self.path / "kept"

    @property
    def evaluation(self) -> Path:
        return self.path / "evaluation"

    @property
    def demos(self) -> Path:
        return self.path / "demos"

    @property
    def weights(self) -> Path:
        return self.path / "weights"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def code(self) -> Path:
        return self.path / FIRST_COPY

    @property
    def later_code(self) -> Path:
        return self.path / LATER_COPIES

    def request_stop(self, reason: str) -> None:
        files.make_folder(self.control)
        try:
            files.write_record(self.control / STOP_FILE, _StopRequest(reason=reason))
        except OSError as error:
            if reason != STOPPED_BY_USER or not files.may_pass(error):
                raise
            self._stop_without_space()
        files.announce(self.control)

    def reserve_stop(self) -> None:
        """Write the request of `rbi stop` ahead, since over quota a file can be renamed, but not written."""
        if not (reserved := self.control / _RESERVED_STOP_FILE).exists():
            files.write_record(reserved, _StopRequest(reason=STOPPED_BY_USER))

    def _stop_without_space(self) -> None:
        try:
            (self.control / _RESERVED_STOP_FILE).replace(self.control / STOP_FILE)
        except FileNotFoundError:
            files.claim(self.control / STOP_FILE)  # An empty file needs no block.

    def stop_reason(self) -> str | None:
        identity.check_held(self.path)
        try:
            request = files.read_record(self.control / STOP_FILE, _StopRequest)
        except DamagedFileError:
            return STOPPED_BY_FILE  # `touch` works too.
        return request.reason if request else None

    def clear_stop(self) -> None:
        files.refresh(self.control)
        files.remove(self.control / STOP_FILE)
        files.announce(self.control)


def _stored_id(manifest_file: Path, if_damaged: str | None, refreshes: Interval) -> str | None:
    if refreshes.has_passed():  # For up to a minute, NFS would follow a run that another host has moved.
        files.refresh(manifest_file.absolute().parents[1])
    try:
        with files.open_plain(manifest_file, files.MAX_RECORD_BYTES) as file:
            return _Id.model_validate_json(file.read()).id
    except (DamagedFileError, ValidationError):  # Someone is editing it. A new run's would be whole.
        return if_damaged


def _package_versions() -> dict[str, str]:
    versions = {}
    for name in _PACKAGES:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions
