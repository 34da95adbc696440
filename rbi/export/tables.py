"""CSV in which text stays text."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_inert, header))
    columns: list[Iterable[object]] = []
    for column in zip(*rows, strict=True):
        formulas = {
            cell: safe for cell in set(column) if isinstance(cell, str) and (safe := _inert(cell)) != cell
        }
        columns.append([formulas.get(cell, cell) for cell in column] if formulas else column)
    writer.writerows(zip(*columns, strict=True))


def _inert(cell: str) -> str:
    """A spreadsheet would run a formula, unless an apostrophe comes first."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
