"""The covariate models, against scikit-learn and scipy."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

from ctmil.errors import InputError
from ctmil.evaluation.clinical import ClinicalFold, ClinicalModel
from ctmil.evaluation.covariates import Category, Measurement, categories, kind_of

RNG = np.random.default_rng(0)
AGE, SEX = RNG.integers(18, 90, 120).astype(float), RNG.choice(["Female", "Male"], 120)
LABELS = (RNG.random(120) < special.expit((AGE - 50) / 20 + (SEX == "Male"))).astype(float)
IMAGING = special.expit(2 * LABELS - 1 + RNG.normal(size=120))
BLANK = np.arange(120) % 10 == 0
CELLS = {"age": np.where(BLANK, "n/a", AGE.astype(str)).tolist(), "sex": SEX.tolist()}


def fitted(rows=slice(None)):
    cells = {name: column[rows] for name, column in CELLS.items()}
    arrays = IMAGING[rows, None], LABELS[rows, None]
    kinds = {"age": Measurement, "sex": Category}
    return ClinicalFold.fit(kinds, cells, *arrays, lambda labels, _: labels.mean())


def test_both_models_are_ridge_regressions():
    known = AGE[~BLANK]
    age = np.where(BLANK, np.median(known), AGE) / known.std()
    terms = np.column_stack([age, BLANK, SEX == "Male", SEX == "Female"])
    found = ClinicalModel(folds={0: fitted()}).predict(CELLS, IMAGING[:, None], [None] * 120)
    expected = LogisticRegression(alpha=1, tol=1e-10).fit(terms, LABELS).predict_proba(terms)[:, 1]
    assert found["covariates"].probabilities[:, 0] == pytest.approx(expected, abs=1e-4)

    design = np.column_stack([np.ones(120), special.logit(IMAGING), terms])

    def loss(weights):
        prior = (weights[1] - 1) ** 2 + weights[2:] @ weights[2:]
        return prior / 2 - special.log_expit((2 * LABELS - 1) * (design @ weights)).sum()

    expected = special.expit(design @ optimize.minimize(loss, np.zeros(6)).x)
    assert found["combined"].probabilities[:, 0] == pytest.approx(expected, abs=1e-4)


def test_a_held_out_row_has_its_fold_and_a_new_one_the_mean():
    model = ClinicalModel(folds={3: fitted(slice(60)), 7: fitted(slice(60, None))})
    model = ClinicalModel.model_validate_json(model.model_dump_json())
    cells = {"age": ["40"] * 3, "sex": ["M", "male", "Male"]}
    found = model.predict(cells, np.full((3, 1), 0.4), [3, 7, None])["combined"]
    for first, second, new in (found.probabilities[:, 0], found.thresholds[:, 0]):
        assert first != second and new == pytest.approx((first + second) / 2)
    assert found.thresholds[0, 0] == LABELS[:60].mean()
    assert model.understands("sex", "F") and not model.understands("sex", "other")


def test_spellings_of_one_category_are_one():
    cells = ["M", "male", "F", "Female", "", "NA"]
    assert categories(cells) == ["male", "male", "Female", "Female", "", ""]
    assert categories(["yes", "1", "no", "N"]) == ["yes", "yes", "no", "no"]
    assert len(set(categories(["T", "N", "F", "M", "X", "Y"]))) == 6


@pytest.mark.parametrize(
    "name, cells, expected",
    [
        ("age", ["1,5", "20", "", "31"], Measurement),
        ("site", ["1", "2", "1", "2"], Category),
        ("stage", ["1", "2", "3a", "3b"] * 2, Category),
        ("age", [*map(str, range(20)), ">89"], "but '>89' for scan '20'"),
        ("count", ["987", "1,234", "640"], "in the thousands"),
        ("ratio", ["2", "1,234", "0,640"], Measurement),
        ("fracture", ["1", "", "1"], "one value"),
        ("name", list("abcdef"), "too many"),
    ],
)
def test_a_column_is_numbers_or_categories_or_refused(name, cells, expected):
    cells = {str(scan): cell for scan, cell in enumerate(cells)}
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            kind_of(name, cells)
    else:
        assert kind_of(name, cells) is expected
