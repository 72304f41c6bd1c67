"""`pretrain` and `compare` draw these line charts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ctmil.report.figures import roc_points
from ctmil.runtime.files import atomic


def write_loss_curves(path: Path, history: Sequence[Mapping[str, float]], steps: int) -> None:
    figure = Figure((8, 3), layout="constrained")
    at = np.linspace(0, steps, len(history) + 1)[1:]
    for axes, name in zip(figure.subplots(1, len(history[0])), history[0], strict=True):
        axes.plot(at, [point[name] for point in history])
        axes.set(xlabel="step", ylabel=f"{name} loss")
    _save(figure, path)


def write_roc_overlay(
    path: Path, title: str, runs: Mapping[str, tuple[NDArray[np.float64], NDArray[np.float64]]]
) -> None:
    """Each run is its labels [row] and probabilities [seed, row]. Seeds are averaged vertically."""
    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    false_rates = np.linspace(0, 1, 401)
    for index, (name, (labels, seeds)) in enumerate(runs.items()):
        curves = [np.interp(false_rates, *roc_points(labels, scores)[:2]) for scores in seeds]
        colour = colormaps["tab10"](index % 10)
        style = "-" if index < 10 else "--"
        axes.plot([0, *false_rates], [0, *np.mean(curves, axis=0)], style, c=colour, label=name)
    axes.plot([0, 1], [0, 1], ":", c="grey")
    axes.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    axes.set_title(title, parse_math=False)
    for text in figure.legend(loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, metadata={"Date": None})
