"""A benchmark's stored results, a line of JSON for each job, and their table in docs/results.md."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare import DOCS

Row = dict[str, Any]


def stored_rows(results: Path) -> list[Row]:
    return json.loads(results.read_text()) if results.exists() else []


def store_rows(results: Path, rows: list[Row]) -> None:
    partial = results.with_suffix(".tmp")
    partial.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    partial.replace(results)


def once(results: Path, job: Row, run: Callable[..., Row], *arguments: object) -> Row:
    """The job's stored row, for which it is run if there is none."""
    rows = stored_rows(results)
    if found := [row for row in rows if job.items() <= row.items()]:
        return found[0]
    rows.append(job | run(*arguments))
    store_rows(results, rows)
    return rows[-1]


def put_in_manual(mark: str, text: str) -> None:
    """Between the mark's two lines."""
    page = DOCS / "results.md"
    if len(parts := page.read_text().split(mark)) == 3:
        page.write_text(mark.join([parts[0], text, parts[2]]))
