"""Draws a study's curves, with no display."""

import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rbi.report.summary import Point

_COLUMNS = 3


def draw(points: Sequence[Point], axis: str) -> Figure:
    envs, methods = (
        list(dict.fromkeys(getattr(point, name) for point in points)) for name in ("env", "method")
    )
    columns, rows = min(_COLUMNS, len(envs)), math.ceil(len(envs) / _COLUMNS)
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        figure = Figure(figsize=(max(6.4, 4.6 * columns), 3.6 * rows + 0.6), layout="constrained")
        lines = {}
        for place, env in enumerate(envs, 1):
            axes = figure.add_subplot(
                rows, columns, place, title=env, xlabel=axis, ylabel="score (IQM, 95% interval)"
            )
            for colour, method in enumerate(methods):
                if own := [point for point in points if (point.method, point.env) == (method, env)]:
                    x, iqm, low, high = np.array([(p.x, p.iqm, p.low, p.high) for p in own], float).T
                    (lines[method],) = axes.plot(
                        x, iqm, color=f"C{colour}", marker="o" if len(own) == 1 else ""
                    )
                    axes.fill_between(x, low, high, color=f"C{colour}", alpha=0.2, linewidth=0)
            axes.grid(alpha=0.25)
            if axis != "minutes":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(
            list(lines.values()),
            list(lines),
            loc="outside lower center",
            ncols=min(len(lines), 3),
            frameon=False,
        )
    return figure
