"""These files hold what goes into a paper: its methods, tables, figures and checklists."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ctmil.cohort import Cohort
from ctmil.evaluation.results import Metrics
from ctmil.evaluation.subgroups import Characteristic
from ctmil.report import tables
from ctmil.report.characteristics import characteristics_tables
from ctmil.report.checklists import fill_checklists
from ctmil.report.figures import Chart
from ctmil.report.methods import Methods
from ctmil.report.rendering import render
from ctmil.runtime.files import write_text


@dataclass(frozen=True)
class Manuscript:
    cohort: Cohort
    test_fold: int | None
    """It is the locked test set, if there is one."""
    described: Sequence[Characteristic]
    metrics: Metrics
    methods: Methods

    @cached_property
    def characteristics(self) -> list[tables.Table]:
        return characteristics_tables(self.cohort, self.described, self.test_fold)

    def write(self, folder: Path, charts: Sequence[Chart]) -> None:
        """The `charts` have been saved under `figures`."""
        metrics, (first, *by_fold) = self.metrics, self.characteristics
        results = [
            *tables.performance_tables(metrics),
            *tables.clinical_tables(metrics),
            *tables.comparison_tables(metrics),
        ]
        values = {
            "methods": str(self.methods),
            "tables": [first, *results, *by_fold],
            "charts": charts,
        }
        write_text(folder / "manuscript.html", render("manuscript.html", values))
        checklists = fill_checklists(self.methods, metrics, self.cohort, self.test_fold)
        write_text(
            folder / "checklists.html", render("checklists.html", {"checklists": checklists})
        )
