"""These logistic models predict from covariates alone, and from covariates with the imaging.

Each outer fold has its own, fitted on that fold's training patients. The imaging probabilities that
they learn from are those of inner validation, since a network's own training scans score too well.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from ctmil.config.inputs import Section
from ctmil.evaluation.covariates import Covariate
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.logistic import fit_logistic, logit, sigmoid

type Cells = Mapping[str, Sequence[str]]
"""Each covariate has a cell for each row."""
type ChooseThreshold = Callable[[Floats, Floats], float]
"""It is given labels and their probabilities."""

# Every weight has a standard normal prior. It is fixed, so that nothing has to be tuned.
_PENALTY = 1.0
# This only keeps the intercept finite when a fold's training patients are of one class.
_INTERCEPT_PENALTY = 1e-4


class Regression(Section):
    """The probability is σ(intercept + weights · terms + imaging · the imaging's log odds)."""

    intercept: float
    weights: tuple[float, ...]
    imaging: float = 0.0
    threshold: float = 0.5

    @classmethod
    def fit(
        cls, terms: Floats, imaging: Floats | None, labels: Floats, choose: ChooseThreshold
    ) -> Regression:
        """The imaging is calibrated already, so its weight is drawn towards 1 and not 0."""
        scores = np.zeros(len(labels)) if imaging is None else logit(imaging)
        known = ~np.isnan(labels + scores)
        design = np.column_stack([np.ones(len(labels)), scores, terms])[known]
        penalties = [_INTERCEPT_PENALTY, *[_PENALTY] * (design.shape[1] - 1)]
        weights = fit_logistic(design, labels[known], penalties=penalties, offset=scores[known])
        return cls(
            intercept=weights[0],
            weights=tuple(weights[2:].tolist()),
            imaging=0 if imaging is None else 1 + weights[1],
            threshold=choose(labels[known], sigmoid(design @ weights + scores[known])),
        )

    def predict(self, terms: Floats, imaging: Floats) -> Floats:
        # A sum by row gives a scan the same probability whichever scans come with it.
        own = (terms * np.array(self.weights)).sum(axis=1)
        return sigmoid(self.intercept + own + self.imaging * logit(imaging))


class ClinicalFold(Section):
    """The regressions are by output."""

    covariates: tuple[Annotated[Covariate, Field(discriminator="kind")], ...]
    alone: tuple[Regression, ...]
    combined: tuple[Regression, ...]

    @classmethod
    def fit(
        cls,
        kinds: Mapping[str, type[Covariate]],
        cells: Cells,
        imaging: Floats,
        labels: Floats,
        choose: ChooseThreshold,
    ) -> ClinicalFold:
        """The arrays are [row, output], with NaN for what is unknown."""
        covariates = tuple(kind.fit(name, cells[name]) for name, kind in kinds.items())
        terms = _terms(covariates, cells)
        return cls(
            covariates=covariates,
            alone=tuple(Regression.fit(terms, None, truth, choose) for truth in labels.T),
            combined=tuple(
                Regression.fit(terms, scores, truth, choose)
                for scores, truth in zip(imaging.T, labels.T, strict=True)
            ),
        )


@dataclass(frozen=True)
class Risks:
    """Both arrays are [row, output]."""

    probabilities: Floats
    thresholds: Floats


class ClinicalModel(Section):
    """Like the networks, it scores a new patient by the mean of its folds."""

    folds: dict[int, ClinicalFold]

    @property
    def names(self) -> list[str]:
        return [covariate.name for covariate in next(iter(self.folds.values())).covariates]

    def understands(self, name: str, cell: str) -> bool:
        """Tells whether a cell is a number where one is due, or else a category of training."""
        at = self.names.index(name)
        return any(fold.covariates[at].understands(cell) for fold in self.folds.values())

    def levels(self, name: str) -> list[str] | None:
        """Lists a covariate's categories. A number has none."""
        at = self.names.index(name)
        own = [fold.covariates[at] for fold in self.folds.values()]
        found = {level for one in own if one.kind == "category" for level in one.shares if level}
        return sorted(found) if own[0].kind == "category" else None

    def predict(
        self, cells: Cells, imaging: Floats, held_out_of: Sequence[int | None]
    ) -> dict[str, Risks]:
        """Gives `covariates` and `combined`. A row that a fold held out is scored by it alone."""
        own = np.array([[number == fold for fold in held_out_of] for number in self.folds])
        used = own | ~own.any(axis=0)
        shares = (used / used.sum(axis=0))[..., None]
        terms = [_terms(fold.covariates, cells) for fold in self.folds.values()]

        def mean(folds: Sequence[Sequence[Regression]]) -> Risks:
            probabilities = [
                np.column_stack([one.predict(rows, imaging[:, at]) for at, one in enumerate(fold)])
                for fold, rows in zip(folds, terms, strict=True)
            ]
            thresholds = np.array([[[one.threshold for one in fold]] for fold in folds])
            return Risks((shares * probabilities).sum(axis=0), (shares * thresholds).sum(axis=0))

        return {
            "covariates": mean([fold.alone for fold in self.folds.values()]),
            "combined": mean([fold.combined for fold in self.folds.values()]),
        }


def _terms(covariates: Sequence[Covariate], cells: Cells) -> Floats:
    return np.hstack([covariate.terms(cells[covariate.name]) for covariate in covariates])
