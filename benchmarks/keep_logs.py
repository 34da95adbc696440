"""Packs the scores of a study's finished runs: a few kilobytes a run, which may go into git.

    python benchmarks/keep_logs.py runs/eight-games benchmarks/atari/eight-games.tar.xz

Unpacked, it is a study that `rbi report` reads, and to which `rbi sweep` adds the runs that are missing.
It holds no episodes and no weights.
"""

import argparse
import io
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

from rbi.store.metrics import read_metrics
from rbi.store.progress import read_progress
from rbi.store.run import Run

RECORDS = ("control/learner-*", "control/stop.json")
METRICS = {"env_steps", "updates", "seconds", "episodes", "score", "weights_version", "eval"}


def kept_files(run: Run) -> Iterator[tuple[Path, bytes]]:
    manifest = run.manifest.model_copy(deep=True)
    if manifest.code:
        manifest.code.repository = None  # A path that means nothing on another machine.
    offline = manifest.config["offline"]
    offline["runs"] = [Path(path).name for path in offline["runs"]]
    yield run.manifest_file, manifest.encoded()
    for pattern in RECORDS:
        for path in sorted(run.path.glob(pattern)):
            yield path, path.read_bytes()
    for role in ("learner", "player"):
        lines = (
            json.dumps({name: value for name, value in line.items() if name.partition("/")[0] in METRICS})
            for line in read_metrics(run, role)
        )
        yield run.metrics / f"{role}-1.jsonl", "".join(line + "\n" for line in lines).encode()


def pack(study: Path, archive: Path) -> int:
    """Returns the number of runs."""
    record = json.loads((study / "study.json").read_text()) | {"sweep": None, "failures": {}}
    runs = [Run.open(path.parent) for path in sorted(study.glob("*/run.json"))]
    finished = [run for run in runs if read_progress(run).state == "finished"]
    contents = {study / "study.json": json.dumps(record).encode()}
    for run in finished:
        contents.update(kept_files(run))
    with tarfile.open(archive, "w:xz") as tar:
        for path, content in contents.items():
            member = tarfile.TarInfo(str(path.relative_to(study.parent)))
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return len(finished)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("archive", type=Path)
    given = parser.parse_args()
    print(f"Packed {pack(given.study.resolve(), given.archive)} finished runs into {given.archive}.")


if __name__ == "__main__":
    main()
