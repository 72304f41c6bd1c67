"""These charts set the model beside other ways to decide, such as covariates and readers."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import batched

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ctmil.evaluation.intervals import Estimate
from ctmil.evaluation.operating import net_benefit
from ctmil.evaluation.results import Comparison, Metrics
from ctmil.report.figures import (
    COLOURS,
    GREY,
    ROC_AXES,
    Chart,
    chart,
    plot_curve,
    roc_points,
    shortened,
    unit_axes,
)

_MODELS = {"": "Imaging", "covariates_": "Covariates", "combined_": "Both"}
_THRESHOLDS = np.linspace(0.01, 0.99, 99)
_MOST_OUTPUTS = 6
_RIVALS_TOGETHER = 4
_NAME_CHARACTERS = 18


def draw_contrasts(rows: pd.DataFrame, against: pd.DataFrame, metrics: Metrics) -> list[Chart]:
    """`rows` are the labelled scans or patients, and `against` is `against.csv`."""
    charts = []
    for number, name in enumerate(list(metrics.operating)[:_MOST_OUTPUTS], 1):
        own, clinical = rows[rows["target"] == name], name in metrics.clinical
        models = _MODELS if clinical else {"": "Model"}
        draw = partial(_decision_curve, rows=own, models=models)
        charts.append(chart(f"decision-{number}", "operating", f"Decision curve: {name}", draw))
        if clinical:
            caption = f"ROC curves with and without the covariates: {name}"
            charts.append(
                chart(f"clinical-{number}", "clinical", caption, partial(_rocs, rows=own))
            )
        for index, rivals in enumerate(_on_the_same_rows(against[against["target"] == name]), 1):
            draw = partial(_against, rivals=rivals, figures=metrics.against[name])
            caption = f"ROC curve against {', '.join(rivals)}: {name}"
            charts.append(chart(f"against-{number}-{index}", "against", caption, draw))
    return charts


def _on_the_same_rows(against: pd.DataFrame) -> list[dict[str, pd.DataFrame]]:
    """Rivals share a chart only if they judged the same scans, since it has one model's curve."""
    alike = defaultdict(list)
    for name, rows in against.groupby("against", sort=False):
        if rows["label"].nunique() == 2:
            alike[frozenset(rows["scan"])].append((name, rows))
    return [
        dict(rivals)
        for same in alike.values()
        for rivals in batched(same, _RIVALS_TOGETHER, strict=False)
    ]


def _decision_curve(axes: Axes, rows: pd.DataFrame, models: Mapping[str, str]) -> None:
    labels = rows["label"].to_numpy(float)
    for colour, (prefix, name) in zip(COLOURS, models.items(), strict=False):
        benefit = net_benefit(labels, rows[f"{prefix}probability"].to_numpy(float), _THRESHOLDS)
        axes.plot(_THRESHOLDS, benefit, color=colour, linewidth=1.4, label=name)
    everyone = net_benefit(labels, np.ones(len(labels)), _THRESHOLDS)
    axes.plot(_THRESHOLDS, everyone, "--", color=GREY, linewidth=1, label="Treat all")
    axes.axhline(0, linestyle=":", color="black", linewidth=1, label="Treat none")
    # The legend has the room above the prevalence, which no net benefit exceeds.
    limits = np.array([-0.15, 1.55 if len(models) > 1 else 1.35]) * labels.mean()
    axes.set(xlim=(0, 1), ylim=limits, xlabel="Threshold probability", ylabel="Net benefit")
    axes.locator_params(nbins=5)
    axes.legend(loc="upper right", ncols=2, handlelength=1.2, columnspacing=1, borderaxespad=0)


def _rocs(axes: Axes, rows: pd.DataFrame) -> None:
    for colour, (prefix, name) in zip(COLOURS, _MODELS.items(), strict=False):
        _roc(axes, rows, prefix, colour, name)
    unit_axes(axes, ROC_AXES)
    axes.legend(loc="lower right", handlelength=1)


def _against(
    axes: Axes, rivals: Mapping[str, pd.DataFrame], figures: Mapping[str, Comparison]
) -> None:
    _roc(axes, next(iter(rivals.values())), "", COLOURS[0], "Model")
    for colour, (name, rows) in zip(COLOURS[1:], rivals.items(), strict=False):
        # Matplotlib leaves a name that starts with an underscore out of the legend.
        other, label = figures[name].other, shortened(name, _NAME_CHARACTERS).lstrip("_")
        if "auroc" in other:
            _roc(axes, rows, "other_", colour, label)
        else:
            (x, *across), (y, *up) = 1 - _ends(other["specificity"]), _ends(other["sensitivity"])
            axes.plot(across, [y, y], [x, x], up, color=colour, linewidth=0.8)
            axes.plot(x, y, "o", color=colour, ms=5, label=label, gid="reader")
    unit_axes(axes, ROC_AXES)
    axes.legend(loc="lower right", handlelength=1)


def _ends(estimate: Estimate) -> np.ndarray:
    return np.array([estimate.value, estimate.low, estimate.high], float)


def _roc(axes: Axes, rows: pd.DataFrame, prefix: str, colour: str, name: str) -> None:
    curve = roc_points(*(rows[c].to_numpy(float) for c in ("label", f"{prefix}probability")))
    plot_curve(axes, curve, colour).set_label(name)
