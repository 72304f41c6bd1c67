"""Covariates, rivals, patients and the manuscript, from embeddings to the files."""

import io
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import ctmil

FAST = {"validation.inner_folds": 2, "training.scans_per_step": 8, "training.epochs": 2}
COUNT = 48
KINDS = np.arange(COUNT) % 3
NAMES = [f"s{number:02}" for number in range(COUNT)]
BLEED = (KINDS > 0).astype(int)


def arrays_for(kinds, names):
    rng = np.random.default_rng(0)
    signals = 2 * np.eye(4)[kinds, None] * (np.arange(4) == 1)[:, None]
    return {name: rng.normal(size=(4, 4)) + own for name, own in zip(names, signals, strict=True)}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    wrong = np.arange(COUNT) % 7 == 0
    clinic = {
        "Patient No.": NAMES,
        "Age (years)": np.where(
            np.arange(COUNT) == 5, np.nan, rng.integers(20, 60, COUNT) + 20 * BLEED
        ),
        "Sex": rng.choice(["Female", "Male", None], COUNT, p=[0.45, 0.45, 0.1]),
        "<b>reader": np.where(np.arange(COUNT) < 40, np.where(wrong != BLEED, "yes", "no"), ""),
        "confidence": np.clip(2 * BLEED + rng.integers(0, 4, COUNT), 1, 5),
    }
    labels = pd.DataFrame({"scan": NAMES, "bleed": BLEED, "fold": np.arange(COUNT) // 3 % 2})
    return SimpleNamespace(
        scans=arrays_for(KINDS, NAMES), labels=labels, clinic=pd.DataFrame(clinic)
    )


@pytest.fixture(scope="module")
def plain(data, tmp_path_factory):
    return ctmil.train(data.scans, data.labels, out=tmp_path_factory.mktemp("plain"), set=FAST)


@pytest.fixture(scope="module")
def run(data, plain, tmp_path_factory):
    """It is the plain run again, with every option that must not train anything."""
    out = shutil.copytree(plain.out, tmp_path_factory.mktemp("paper") / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ctmil.workflows.train.cross_validate", None)
        return ctmil.train(
            data.scans,
            data.labels,
            out=out,
            set=FAST,
            table=data.clinic,
            covariate=["age", "Sex"],
            against=[plain.out, "<b>reader", "confidence"],
            group="Age=50",
            threshold="sensitivity=0.9",
        )


def cells(page, number):
    """Returns a table of the manuscript as lists of cells, by the first in each row."""
    table = page.split(f'id="table-{number}"')[1].split("</table>")[0]
    rows = [re.findall(r"<t[hd] [^>]*>(.*?)</t[hd]>", row) for row in table.split("<tr>")[1:]]
    return {row[0].strip(): row[1:] for row in rows}


def test_the_three_models_can_be_recomputed_from_the_files(plain, run):
    scans, found = pd.read_csv(run.out / "scans.csv"), run.metrics["clinical"]["bleed"]
    assert run.scans["probability"].equals(plain.scans["probability"])
    aurocs = {}
    for model, prefix in [
        ("covariates", "covariates_"),
        ("imaging", ""),
        ("combined", "combined_"),
    ]:
        aurocs[model] = roc_auc_score(scans["label"], scans[f"{prefix}probability"])
        assert found[model]["auroc"]["value"] == pytest.approx(aurocs[model])
    gap = found["differences"]["combined - covariates"]["auroc"]
    assert gap["value"] == pytest.approx(aurocs["combined"] - aurocs["covariates"])
    assert aurocs["covariates"] > 0.75 and 0 < gap["p_value"] <= 1
    assert "From Age (years) and Sex the AUROC is" in str(run.summary())
    assert 'id="clinical"' in run.report.read_text()
    assert not re.search('id="(clinical|against)"', plain.report.read_text())


def test_a_folds_labels_do_not_reach_its_combined_predictions(data, run, tmp_path):
    held = data.labels["fold"] == 1
    flipped = data.labels.assign(bleed=np.where(held, 1 - BLEED, BLEED))
    options = {"table": data.clinic, "covariate": ["age", "Sex"], "threshold": "sensitivity=0.9"}
    other = ctmil.train(data.scans, flipped, out=tmp_path, set=FAST, **options).scans
    columns = [name for name in other if name.startswith(("covariates_", "combined_"))]
    assert len(columns) == 6 and other.loc[held, columns].equals(run.scans.loc[held, columns])
    assert not other.loc[~held, columns].equals(run.scans.loc[~held, columns])


def test_a_saved_copy_of_the_model_predicts_with_a_table(data, run, tmp_path):
    ctmil.load(run.out).save(model := tmp_path / "model")
    twins = dict.fromkeys(["old", "young", "blank"], data.scans["s01"])
    table = pd.DataFrame({"scan": [*twins], "age (years)": [79, 21, None], "sex": ["M", "M", None]})
    risks = ctmil.predict(model, twins, out=tmp_path / "a", table=table).scans.set_index("scan")
    old, young, blank = risks.loc[[*twins], "combined_probability"]
    assert old > young and 0 < blank < 1 and risks["probability"].nunique() == 1
    assert risks["warning"].str.contains("no covariate is known").to_dict()["blank"]
    assert "combined_probability" not in ctmil.predict(model, twins, out=tmp_path / "b").scans
    for bad, message in [
        (table.drop(columns="sex"), "needs a column 'Sex'"),
        (table.assign(sex=[1, 2, 1]), "Write one of 'Female', 'Male'"),
        (table.assign(**{"age (years)": [">89", 1, 2]}), "'>89' for 1 scan"),
    ]:
        with pytest.raises(ctmil.InputError, match=message):
            ctmil.predict(model, twins, out=tmp_path / "c", table=bad)


def test_evaluate_reports_the_saved_combined_model(data, run, tmp_path):
    clinic = data.clinic.rename(columns={"Age (years)": "Alter"})
    options = {"table": clinic, "covariate": ["Alter", "Sex"], "against": run.out}
    tested = ctmil.evaluate(run.out, data.scans, data.labels, out=tmp_path, **options)
    expected = roc_auc_score(BLEED, tested.scans["combined_probability"])
    assert tested.figures.clinical["bleed"].combined["auroc"].value == pytest.approx(expected)
    assert tested.figures.against["bleed"]["run"].count == COUNT
    assert "nothing was fitted" in (tmp_path / "manuscript.html").read_text()


def test_rivals_are_compared_on_the_scans_that_they_judged(data, plain, run):
    found = run.figures.against["bleed"]
    reader, answers = found["<b>reader"], data.clinic["<b>reader"][:40] == "yes"
    assert reader.count == 40 and "auroc" not in reader.other
    own, other = (recall_score(BLEED[:40], x) for x in (run.scans["predicted"][:40], answers))
    assert reader.difference["sensitivity"].value == pytest.approx(own - other)
    assert reader.other["sensitivity"].value == pytest.approx(other)
    expected = roc_auc_score(BLEED, data.clinic["confidence"])
    assert found["confidence"].other["auroc"].value == pytest.approx(expected)
    assert found[plain.out.name].difference["auroc"].p_value == 1
    assert pd.read_csv(run.out / "against.csv")["against"].value_counts()["<b>reader"] == 40
    assert 'id="reader"' in (run.out / "figures" / "against-1-2.svg").read_text()
    for name in ("report.html", "manuscript.html", "checklists.html"):
        page = (run.out / name).read_text()
        assert "&lt;b&gt;reader" in page and "<b>reader" not in page


def test_table_1_the_methods_and_the_card_say_what_was_done(data, run):
    page, clinic = (run.out / "manuscript.html").read_text(), data.clinic
    table, ages = cells(page, 1), clinic["Age (years)"][BLEED == 1]
    assert table["Characteristic"] == ["All", "Negative", "Positive"]
    assert table["Patients, n"] == ["48", "16", "32"]
    assert table["Mean ± SD"][2] == f"{ages.mean():.1f} ± {ages.std():.1f}"
    assert table["≥50"][2] == f"{(ages >= 50).sum()} ({(ages >= 50).sum() / 32:.0%})"
    assert table["Male"][0].startswith(f"{(clinic['Sex'] == 'Male').sum()} (")
    assert list(run.figures.subgroups["bleed"]["Age (years)"]) == ["<50", "≥50", "(blank)"]
    slope = run.figures.operating["bleed"].calibration_slope.value
    assert cells(page, 2)["Calibration slope"][0].startswith(f"{slope:.2f}".replace("-", "−"))
    for words in ("2-fold cross-validation", "a sensitivity of 90%", "from Age (years) and Sex"):
        assert words in page and words in (run.out / "checklists.html").read_text()
    card = (run.out / "model" / "README.md").read_text()
    assert "--table" in card and "| Patients, n | 48 |" in card and "s01" not in card


def test_load_results_gives_back_the_run(run):
    loaded = ctmil.load_results(run.out)
    assert loaded.figures == run.figures and str(loaded.summary()) == str(run.summary())
    assert loaded.findings["scan"].tolist() == run.findings["scan"].tolist()
    pd.testing.assert_frame_equal(loaded.scans, run.scans, check_dtype=False)


def test_patients_with_three_classes_and_a_locked_test_set(data, tmp_path):
    scans = arrays_for(KINDS, [f"{name}_venous" for name in NAMES])
    scans |= arrays_for(np.full(10, 3), [f"{name}_arterial" for name in NAMES[-10:]])
    classes = np.array(["normal", "bleed", "tumour"])
    labels = pd.DataFrame({"patient": [*NAMES, "lost"], "kind": [*classes[KINDS], None]})
    labels["split"] = np.where(labels.index < 30, "train", "Test")
    labels["reader"] = [*classes[np.where(np.arange(COUNT) == 47, 0, KINDS)], None]
    options = {"label": "kind", "table": data.clinic, "covariate": "age", "against": "reader"}
    scans["unlisted"] = np.ones((4, 4))
    run = ctmil.train(scans, labels, out=tmp_path / "run", set=FAST, **options)

    patients = pd.read_csv(run.out / "patients.csv")
    assert patients["patient"].unique().tolist() == NAMES[30:] and len(run.scans) == 3 * 28
    assert patients["scans"].tolist() == [1] * 24 + [2] * 30 and (patients["share"] >= 0.5).all()
    figures = json.loads((run.out / "metrics.json").read_text())
    assert list(figures["targets"]["kind"]) == ["patient"]
    assert figures["targets"]["kind"]["patient"]["count"] == 18
    truth, risks = (
        patients[c].to_numpy().reshape(-1, 3) for c in ("label", "combined_probability")
    )
    combined = figures["clinical"]["kind"]["combined"]["auroc"]["value"]
    assert combined == pytest.approx(roc_auc_score(truth, risks))
    assert figures["against"]["kind"]["reader"]["other"]["accuracy"]["value"] == pytest.approx(
        17 / 18
    )
    assert pd.read_csv(run.out / "development.csv")["patient"].unique().tolist() == NAMES[:30]

    table = cells((run.out / "manuscript.html").read_text(), 1)
    counts = dict(zip(table["Characteristic"], table["Patients, n"], strict=True))
    assert (counts["Development: all"], counts["Test: all"], counts["Test: bleed"]) == (
        "30",
        "18",
        "6",
    )
    flow = (run.out / "figures" / "flow.svg").read_text()
    assert all(
        words in flow for words in ("59 scans", "1 not in the table", "28 scans of 18 patients")
    )
    assert "in a locked test set" in run.report.read_text()

    link = pd.read_csv(io.StringIO("scan,patient,age (years)\na,x,50\nb,x,50\nc,y,50"))
    new = ctmil.predict(run.out, arrays_for([0, 1, 2], "abc"), out=tmp_path / "new", table=link)
    assert new.patients.drop_duplicates("patient")["scans"].tolist() == [2, 1]


def test_compare_sets_each_recipe_against_covariates_and_readers(data, tmp_path):
    options = {"table": data.clinic, "covariate": "age", "against": "confidence", "seeds": 1}
    sweep = "training.learning_rate=0.001,0.01"
    ctmil.compare(data.scans, data.labels, out=tmp_path, set=FAST, sweep=sweep, **options)
    table = pd.read_csv(tmp_path / "contrasts.csv").query("measure == 'auroc'")
    scans = pd.read_csv(sorted(tmp_path.glob("runs/*/*/scans.csv"))[1])
    combined, _, _, imaging = table[table["recipe"].str.endswith("0.01")].itertuples()
    assert combined.model_value == pytest.approx(
        roc_auc_score(BLEED, scans["combined_probability"])
    )
    expected = [roc_auc_score(BLEED, x) for x in (scans["probability"], data.clinic["confidence"])]
    assert imaging.difference_value == pytest.approx(expected[0] - expected[1])
    assert "| confidence | auroc |" in (tmp_path / "comparison.md").read_text()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"covariate": "bleed"}, "beside the labels"),
        ({"covariate": "Sexx"}, "Did you mean 'Sex'"),
        ({"against": "confidense"}, "Did you mean 'confidence'"),
        ({"against": "Sex"}, "Write a reader's answers"),
        ({"against": "confidence=tumour"}, "which target"),
        ({"describe": "Sex=1"}, "only numbers"),
        ({"group": "Age=old"}, "cut points are numbers"),
    ],
)
def test_check_names_a_bad_column(data, options, message):
    (error,) = ctmil.check(data.scans, data.labels, table=data.clinic, **options).errors
    assert message in error


def test_a_run_with_other_labels_is_no_rival(data, plain):
    labels = data.labels.assign(bleed=np.where(data.labels.index == 3, 1, BLEED))
    (error,) = ctmil.check(data.scans, labels, against=plain.out).errors
    assert "other labels for 1 scan ('s03')" in error
