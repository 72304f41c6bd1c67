"""A learning curve shows whether more training patients would help."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ctmil.runtime.files import atomic


def write_learning_curve(path: Path, table: pd.DataFrame) -> None:
    """`table` has the rows of `comparison.csv`, and each row's `curve` names its line."""
    questions = table.groupby(["target", "level"], sort=False)
    figure = Figure((4.5, 3.2 * len(questions)), layout="constrained")
    panels = figure.subplots(len(questions), squeeze=False)[:, 0]
    for axes, ((target, level), rows) in zip(panels, questions, strict=True):
        for name, line in rows.sort_values("training_patients").groupby("curve"):
            at, figures = line["training_patients"], line[["auroc_low", "auroc_high"]].astype(float)
            axes.plot(at, line["auroc"], "o-", label=name)
            axes.fill_between(at, *figures.to_numpy().T, alpha=0.15)
        axes.set(xlabel="training patients in a fold", ylabel="AUROC, with its 95% interval")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_title(f"{target}, by {level}", parse_math=False)
        if rows["curve"].nunique() > 1:
            for text in axes.legend(frameon=False).get_texts():
                text.set_parse_math(False)
    with atomic(path) as partial:
        figure.savefig(partial, metadata={"Date": None})
