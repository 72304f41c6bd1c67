"""The report's charts are drawn as SVG whose text stays editable."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ctmil.cohort.words import is_yes_no
from ctmil.config.inputs import Target
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.results import History, Metrics, TargetAudit
from ctmil.report.verdict import cut_off

COLOURS = ("#14618c", "#d1600f", "#1b8a5a", "#a8378a", "#b8930b", "#4fa8d8", "#6b4fbb", "#555555")
GREY, _RED = "#9aa5ae", "#b3261e"
_CURVE_POINTS = 300
_LEAST_IN_BIN = 5
_MOST_TARGETS = 12
_MOST_CLASSES = 12
_NAME_CHARACTERS = 28


@dataclass(frozen=True)
class Chart:
    name: str
    """It names the chart's file."""
    section: str
    caption: str
    svg: bytes


def draw_charts(
    levels: Mapping[str, pd.DataFrame], targets: Sequence[Target], metrics: Metrics
) -> list[Chart]:
    """`levels` holds the labelled rows for scans and, if they have probabilities, for slices."""
    charts = []
    for level, table in levels.items():
        outputs = dict(iter(table.groupby("target", sort=False)))
        both = {name: rows for name, rows in outputs.items() if rows["label"].nunique() == 2}
        for name, caption, curve, axis_names in _CURVES if both else ():
            draw = partial(_curves, outputs=both, curve=curve, axis_names=axis_names)
            some = f": the first {len(COLOURS)} targets" * (len(both) > len(COLOURS))
            charts.append(chart(f"{name}-{level}", level, caption + some, draw))
        for number, target in enumerate(targets[:_MOST_TARGETS], 1):
            figures = metrics.targets.get(target.name, {}).get(level)
            if figures and len(target.classes) <= _MOST_CLASSES:
                draw = partial(_confusion, matrix=figures.confusion, classes=target.classes)
                caption = f"Confusion matrix: {target.name}"
                if figures.threshold is not None:
                    caption += f", threshold {cut_off(figures.threshold)}"
                charts.append(chart(f"confusion-{level}-{number}", level, caption, draw))
    if histories := metrics.histories:
        draw = partial(_learning, histories=histories)
        charts.append(chart("learning", "training", "Learning curves", draw, (4.6, 2.9), 0.14))
    audits = metrics.audit.targets if metrics.audit else {}
    for number, (name, audited) in enumerate(audits.items(), 1):
        if audited.probes and number <= _MOST_TARGETS:
            size = (4.6, 2.9)
            draw = partial(_forest, audited=audited)
            charts.append(
                chart(f"audit-{number}", "audit", f"Shortcut audit: {name}", draw, size, 0.42)
            )
    return charts


def chart(
    name: str,
    section: str,
    caption: str,
    draw: Callable[[Axes], None],
    inches: tuple[float, float] = (2.9, 2.9),
    left: float = 0.19,
) -> Chart:
    with (
        rc_context(
            {
                "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
                "font.size": 9,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.edgecolor": GREY,
                "xtick.color": "#45525c",
                "ytick.color": "#45525c",
                "legend.frameon": False,
                "legend.fontsize": 9,
                "svg.fonttype": "none",
                "svg.hashsalt": name,
                # Names are the user's text, in which a dollar sign is not mathematics.
                "text.parse_math": False,
            }
        ),
        warnings.catch_warnings(),
    ):
        # The reader's own fonts draw the text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, buffer = Figure(inches), io.BytesIO()
        draw(figure.add_axes((left, 0.17, 0.96 - left, 0.78)))
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(name, section, caption, buffer.getvalue())


type Curve = tuple[Floats, Floats, Floats]
"""A curve is x, y, and the two ends [2, xy] of the line that it is judged against."""
_DIAGONAL = np.array([[0.0, 0.0], [1.0, 1.0]])


def _counts(labels: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Counts true and false positives as the threshold falls past each distinct score."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    true = labels[order].cumsum()[ends]
    return true, ends + 1 - true


def roc_points(labels: Floats, scores: Floats) -> Curve:
    true, false = _counts(labels, scores)
    return np.append(0, false / false[-1]), np.append(0, true / true[-1]), _DIAGONAL


def precision_recall_points(labels: Floats, scores: Floats) -> Curve:
    """The curve runs in steps, so that the area below is the average precision."""
    true, false = _counts(labels, scores)
    recall = np.append(0, true / true[-1]).repeat(2)[1:-1]
    chance = np.array([[0, labels.mean()], [1, labels.mean()]])
    return recall, (true / (true + false)).repeat(2), chance


def calibration_points(labels: Floats, scores: Floats) -> Curve:
    count = int(np.clip(len(scores) // 15, 2, 10))
    bins = np.minimum(scores * count, count - 1).astype(int)
    groups = pd.DataFrame({"score": scores, "label": labels}).groupby(bins)
    means = groups.mean()[groups.size() >= min(_LEAST_IN_BIN, groups.size().max())]
    return means["score"].to_numpy(), means["label"].to_numpy(), _DIAGONAL


ROC_AXES = ("1 − specificity", "Sensitivity")
_CURVES = (
    ("roc", "ROC curve", roc_points, ROC_AXES),
    ("precision-recall", "Precision and recall", precision_recall_points, ("Recall", "Precision")),
    (
        "calibration",
        "Calibration",
        calibration_points,
        ("Mean probability", "Share that is positive"),
    ),
)


def _curves(
    axes: Axes,
    outputs: Mapping[str, pd.DataFrame],
    curve: Callable[[Floats, Floats], Curve],
    axis_names: tuple[str, str],
) -> None:
    lines = [
        plot_curve(axes, curve(*rows[["label", "probability"]].to_numpy(float).T), colour)
        for colour, rows in zip(COLOURS, outputs.values(), strict=False)
    ]
    for line in lines if curve is calibration_points else ():
        line.set(marker="o", markersize=4)
    unit_axes(axes, axis_names)
    if len(outputs) > 1:
        axes.legend(lines, [shortened(name) for name in outputs][: len(lines)], handlelength=1)


def plot_curve(axes: Axes, curve: Curve, colour: str) -> Line2D:
    x, y, reference = curve
    # Thinned by distance along the curve, which keeps its steep parts.
    along = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum()) * _CURVE_POINTS
    kept = np.append(np.unique(along.astype(int), return_index=True)[1], len(x) - 1)
    axes.plot(*reference.T, ":", color=GREY, linewidth=1)
    return axes.plot(x[kept], y[kept], color=colour, linewidth=1.6)[0]


def unit_axes(axes: Axes, names: tuple[str, str]) -> None:
    ticks = [0, 0.25, 0.5, 0.75, 1]
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=names[0], ylabel=names[1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])


def _confusion(axes: Axes, matrix: Sequence[Sequence[int]], classes: Sequence[str]) -> None:
    counts = np.array(matrix)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15, edgecolors="white", linewidth=1.5)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        size = max(4 + 18 / len(counts), 9)
        axes.text(
            column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", c=colour, size=size
        )
    names = [shortened(name, 36 // len(classes)) for name in classes]
    if is_yes_no(classes):
        names = ["negative", "positive"]
    axes.set_xticks(np.arange(len(names)) + 0.5, names)
    axes.set_yticks(np.arange(len(names)) + 0.5, names, rotation=90, va="center")
    axes.set(xlabel="Predicted", ylabel="Label", ylim=(len(names), 0), frame_on=False)
    axes.tick_params(length=0)


def _learning(axes: Axes, histories: Mapping[int, Sequence[History]]) -> None:
    lines = {}
    terms = {"training": "training", "validation": "inner validation"}
    for history in [history for members in histories.values() for history in members][:50]:
        for colour, (term, words) in zip(COLOURS, terms.items(), strict=False):
            losses = np.array([epoch.get(term) for epoch in history], float)
            marker = "o" if len(losses) == 1 else ""
            (lines[words],) = axes.plot(
                range(1, len(losses) + 1), losses, c=colour, alpha=0.6, lw=1, marker=marker, ms=3
            )
    axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(list(lines.values()), list(lines))


def _forest(axes: Axes, audited: TargetAudit) -> None:
    for row, probed in enumerate(audited.probes.values()):
        auroc, colour = probed.auroc, _RED if probed.flagged else COLOURS[0]
        axes.plot(auroc.value or 0, row, "o", color=colour, ms=4, clip_on=False)
        if auroc.low is not None and auroc.high is not None:
            axes.plot([auroc.low, auroc.high], [row, row], color=colour)
    axes.axvline(0.5, linestyle=":", color=GREY, linewidth=1)
    axes.axvline(audited.flagged_above or 1, linestyle="--", color=_RED, linewidth=1)
    names = [shortened(name) for name in audited.probes]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="AUROC without the anatomy")


def shortened(name: str, most: int = _NAME_CHARACTERS) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= most else f"{name[: most - 1]}…"
