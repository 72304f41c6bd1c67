"""The model is compared with each rival on the scans or patients that both of them judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ctmil.cohort import Case
from ctmil.config.inputs import Target
from ctmil.evaluation import paired
from ctmil.evaluation.results import Comparison
from ctmil.model import Prediction
from ctmil.workflows.ingest.rivals import Rival, rival_run
from ctmil.workflows.publishing.tables import scan_table

_OWN = ["scan", "patient", "target", "label", "probability", "predicted"]


@dataclass(frozen=True)
class Paired:
    table: pd.DataFrame
    """It is `against.csv`."""
    figures: dict[str, dict[str, Comparison]]
    cautions: list[str]


def rival_model(name: str, predictions: Mapping[Case, Prediction]) -> Rival:
    return rival_run(name, scan_table(predictions, {}, {}))


def compare_with(rivals: Sequence[Rival], rows: pd.DataFrame, targets: Sequence[Target]) -> Paired:
    """`rows` are the labelled scans or patients."""
    figures: dict[str, dict[str, Comparison]] = {}
    parts, cautions = [], list[str]()
    for rival in rivals:
        both = rows[_OWN].merge(rival.answers, on=["scan", "target"])
        parts.append(both.assign(against=rival.name)[["against", *both]])
        cautions += rival.cautions
        if both.empty:
            cautions.append(f"{rival.name} judged none of the scored scans, so it is not compared.")
        for name, own in paired.by_question(both, targets):
            found = Comparison(
                rival.kind,
                own["scan"].nunique(),
                paired.measure(own, "", rival.measures),
                paired.measure(own, "other_", rival.measures),
                paired.subtract(own, "", "other_", rival.measures),
            )
            figures.setdefault(name, {})[rival.name] = found
            merit = found.other.get("auroc") or found.other["accuracy"]
            if own["target"].nunique() == 1 and merit.high is not None and merit.high < 0.5:
                cautions.append(
                    f"{rival.name} does worse than chance on {name}. See whether its answers are "
                    "coded the other way round."
                )
    table = pd.concat(parts) if parts else pd.DataFrame(columns=["against", *_OWN])
    return Paired(table, figures, cautions)
