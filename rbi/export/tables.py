"""CSV in which text stays text."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_inert, header))
    columns = []
    for column in zip(*rows, strict=True):
        texts = {cell: _text(cell) for cell in set(column)}  # Most columns have few different values.
        columns.append(map(texts.__getitem__, column))
    writer.writerows(zip(*columns, strict=True))


def _text(cell: object) -> str:
    return _inert(cell) if isinstance(cell, str) else "" if cell is None else str(cell)


def _inert(cell: str) -> str:
    """A spreadsheet would run a formula, unless an apostrophe comes first."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
