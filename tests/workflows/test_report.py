"""From phantoms on disk to the figures and the page."""

import json
from xml.etree import ElementTree

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, roc_auc_score

import ctmil
from ctmil.evaluation.results import Metrics
from ctmil.scans.phantoms import make_phantom, write_cohort, write_dicom_series
from tests.report.browsing import TINY, opened

NAMES = {"head001": "<b>x", "head002": "=1+1", "head003": "<img src=x onerror=alert(1)>"}
TARGET = "$\\x$ </script><i>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = write_cohort(tmp_path_factory.mktemp("data"), scans=16, slices=6, size=48)
    for old, new in NAMES.items():
        (data.scans / old).rename(data.scans / new)
        for mask in data.masks.glob(f"{old}_*"):
            mask.unlink()
    for path in (data.scan_labels, data.slice_labels):
        pd.read_csv(path).replace(NAMES).to_csv(path, index=False)
    table = pd.read_csv(data.scan_labels)
    table["fracture"] = table["lesion"] * (np.arange(16) % 3 > 0)
    table["hospital"] = np.where(table["lesion"], "<b>x</b>", "south")
    table["site"] = np.arange(16) % 2
    table["kind"] = [["a", "b", "c"][index % 3] for index in range(16)]
    table[TARGET] = np.arange(16) // 8
    table.to_csv(data.scan_labels, index=False)
    return data


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    extras = {"slice_labels": data.slice_labels, "masks": data.masks}
    out = tmp_path_factory.mktemp("run")
    return ctmil.train(data.scans, data.scan_labels, label="lesion", out=out, set=TINY, **extras)


def test_a_hospital_is_a_shortcut_and_a_fracture_a_subgroup(data, run):
    metrics = json.loads((run.out / "metrics.json").read_text())
    assert [flag["probe"] for flag in metrics["audit"]["flagged"]] == ["column hospital"]
    assert "column fracture" not in metrics["audit"]["probes"]
    assert "Shortcut: lesion can be predicted from the column hospital" in str(run.summary())
    rows = run.scans.merge(pd.read_csv(data.scan_labels), on="scan")
    without = rows[rows["fracture"] == 0]
    figures = metrics["subgroups"]["lesion"]["fracture"]["0"]
    assert figures["auroc"]["value"] == pytest.approx(
        roc_auc_score(without.label, without.probability)
    )
    matrix = metrics["targets"]["lesion"]["scan"]["confusion"]
    assert matrix == confusion_matrix(rows.label, rows.predicted).tolist()


def test_the_threshold_stands_beside_every_decision(data, run, tmp_path):
    scans, figures = pd.read_csv(run.out / "scans.csv"), run.metrics["targets"]["lesion"]["scan"]
    assert (scans.predicted == (scans.probability >= scans.threshold)).all()
    new = ctmil.predict(run.out, data.scans / "head004", out=tmp_path, report=True)
    saved = new.scans.threshold.item()
    assert figures["threshold"] == pytest.approx(saved)
    assert saved == pytest.approx(scans.groupby("fold").threshold.first().mean())
    assert f"positive scan: lesion {saved:.2f}" in str(run.summary())
    assert f"At a threshold of {saved:.2f}" in run.report.read_text()
    assert (
        f"{saved:.2f}" in str(new.summary()) and f"threshold: {saved:.2f}" in new.report.read_text()
    )


def test_the_figures_are_read_back_whole_and_without_the_newer_keys(run):
    content = json.loads((run.out / "metrics.json").read_text())
    assert Metrics.from_dict(content) == run.figures and content == run.metrics
    del content["patients_identified"], content["audit"]["unknown"]
    del content["baselines"]["lesion"]["demographics"]
    scan = content["targets"]["lesion"]["scan"]
    del scan["threshold"], scan["fold_thresholds"], scan["pooled"]["npv"]
    assert Metrics.from_dict(content).localisation == run.figures.localisation


def test_localisation_can_be_recomputed_from_the_files(data, run):
    slices, figures = pd.read_csv(run.out / "slices.csv"), run.metrics["localisation"]["lesion"]
    expected = roc_auc_score(slices.label, slices.score)
    assert figures["pooled_auroc"]["model"]["value"] == pytest.approx(expected)
    masks = {
        row: np.asarray(Image.open(path)) > 0
        for row in slices.fillna(-1).itertuples()
        if (path := data.masks / f"{row.scan}_{row.slice}.png").exists()
    }
    hits = [mask[row.peak_row, row.peak_column] for row, mask in masks.items()]
    assert hits == [row.hit for row in masks] == slices.hit.dropna().tolist()
    assert figures["hit_rate"]["model"]["value"] == pytest.approx(np.mean(hits))
    assert figures["hit_rate"]["random_pixel"]["value"] == pytest.approx(np.mean([*masks.values()]))


def test_labels_for_evaluation_teach_nothing(data, run, tmp_path):
    plain = ctmil.train(data.scans, data.scan_labels, label="lesion", out=tmp_path, set=TINY)
    assert plain.slices["score"].tolist() == run.slices["score"].tolist()
    assert plain.metrics["localisation"] == {}


def test_names_stay_text_in_a_spreadsheet_and_headers_stay_out(run):
    assert "\n'=1+1," in (run.out / "scans.csv").read_text()
    page, model = ((run.out / name).read_text() for name in ("report.html", "model/model.json"))
    assert "head004-0" not in page
    assert run.slices["sop_instance_uid"][0] not in page
    assert "head004" not in model


def test_the_viewer(run):
    with opened(run.out / "report.html") as page:
        names = page.locator("#case-list span:first-child").all_inner_texts()
        rows = run.scans.set_index("scan").loc[names]
        errors = (rows.label - rows.probability).abs()[rows.label != rows.predicted]
        assert names[: len(errors)] == errors.sort_values(ascending=False).index.tolist()
        assert set(NAMES.values()) < set(names)
        assert page.locator("b:text('x'), img[src=x]").count() == 0
        assert "<b>x</b>" in page.inner_text("#subgroups")
        assert "without fracture" in page.inner_text("#subgroups")
        assert "column hospital" in page.inner_text("#summary")
        assert page.locator(".side:visible").all_inner_texts() == ["R", "L"]

        assert f"Threshold\n{rows.threshold.iloc[0]:.2f}" in page.inner_text("#facts")

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_several_targets_and_classes_with_a_site_as_the_test_fold(data, tmp_path):
    results = ctmil.train(
        data.scans,
        data.scan_labels,
        out=tmp_path,
        label=["kind", TARGET],
        fold_column="site",
        group="fracture",
        probe="fracture",
        set=TINY | {"validation.test_fold": "1"},
    )
    assert {"column site", "column fracture"} < set(results.metrics["audit"]["probes"])
    assert list(results.metrics["subgroups"][TARGET]) == ["fracture"]
    classes = results.scans[results.scans.target != TARGET].pivot(index="scan", columns="target")
    truth, guess = (classes[name].to_numpy().argmax(axis=1) for name in ("label", "probability"))
    matrix = results.metrics["targets"]["kind"]["scan"]["confusion"]
    assert matrix == confusion_matrix(truth, guess).tolist()
    assert classes["threshold"].isna().all(axis=None)
    assert results.metrics["targets"]["kind=b"]["scan"]["threshold"] is None
    assert TARGET in ElementTree.parse(tmp_path / "figures" / "roc-scan.svg").getroot().itertext()
    with opened(results.report) as page:
        assert page.inner_text("h1") == f"kind, {TARGET}"
        assert "fixed test set" in page.inner_text("#methods")
        page.select_option("#target", label="kind=b")
        assert "kind=b" in page.inner_text("#facts")


@pytest.mark.parametrize(
    "preset, labels, words",
    [("patch-mil", "slice_labels", "Each 32×32 patch"), ("hlfsrnn", "scan_labels", "an LSTM")],
)
def test_the_papers_presets_have_maps_and_methods(data, tmp_path, preset, labels, words):
    options = {
        "preset": preset,
        "set": TINY | {"trunk.frozen": True},
        "maps": "nifti",
        "attention": True,
    }
    results = ctmil.train(
        data.scans, getattr(data, labels), label="lesion", out=tmp_path, **options
    )
    assert words in results.report.read_text()
    if labels == "slice_labels":
        slices = pd.read_csv(tmp_path / "slices.csv")
        assert (slices.predicted == (slices.probability >= slices.threshold)).all()
        stated = results.metrics["targets"]["lesion"]["slice"]["threshold"]
        assert stated == pytest.approx(slices.threshold.unique().mean())
    evidence, attention = (
        nibabel.load(tmp_path / "maps" / "head004" / "lesion" / kind / "map.nii.gz").get_fdata().T
        for kind in ("evidence", "raw-attention")
    )
    rows = results.slices[results.slices.scan == "head004"]
    peaks = evidence[rows.slice, rows.peak_row, rows.peak_column]
    np.testing.assert_allclose(peaks, evidence.max(axis=(1, 2)), rtol=1e-4)
    assert (peaks <= rows.score + 1e-6).all()
    assert attention.max() > 0.9


def test_evaluating_positive_training_scans_by_slice(data, run, tmp_path):
    table = pd.read_csv(data.slice_labels)
    table[table.groupby("scan").lesion.transform("max") == 1].to_csv(
        tmp_path / "t.csv", index=False
    )
    results = ctmil.evaluate(run.out, data.scans, tmp_path / "t.csv", out=tmp_path / "out")
    assert results.metrics["targets"]["lesion"]["scan"]["pooled"]["auroc"]["value"] is None
    assert results.metrics["audit"]["flagged"] == []
    pooled = results.metrics["localisation"]["lesion"]["pooled_auroc"]["model"]["value"]
    assert pooled == pytest.approx(roc_auc_score(results.slices.label, results.slices.score))
    assert set(results.scans.warning) == {"in the training set"}
    page = results.report.read_text()
    assert "AUROC is undefined" in page
    assert "not those of an external test" in page


def test_predict_names_seen_and_unlike_scans(data, run, tmp_path):
    scans = {
        "again": ctmil.read_scan(data.scans / "head004"),
        "chest": make_phantom("chest", slices=6, size=48).scan,
        "new": make_phantom(slices=6, size=48, seed=99).scan,
    }
    for name, scan in scans.items():
        write_dicom_series(scan, tmp_path / "scans" / name)
    out = tmp_path / "out"
    results = ctmil.predict(run.out, tmp_path / "scans", out=out, report=True, maps="png,nifti")
    again, chest, new = pd.read_csv(out / "scans.csv").warning.fillna("")
    assert (again, new) == ("in the training set", "")
    assert chest.startswith("unlike the training set in anatomy: chest")
    assert f"chest: {chest}" in str(results.summary())
    assert chest in (out / "report.html").read_text()
    assert len(list((out / "maps" / "new" / "lesion" / "evidence").iterdir())) == 7


def test_a_readers_warning_reaches_the_table_and_the_page_without_a_uid(run, tmp_path):
    uid = "1.2.826.0.1.3680043.8.498.1234567890123456789"
    scan = make_phantom(slices=8, size=48, seed=99).scan
    write_dicom_series(scan, tmp_path / "scans" / "gap")
    files = [file for file, _ in ctmil.read_scan(tmp_path / "scans" / "gap").dicom_frames]
    files[3].unlink()
    labels = tmp_path / "labels.csv"
    labels.write_text("scan,lesion\ngap,0\n")
    (tmp_path / "scans" / f"{uid}.nii.gz").write_text("cut short")
    for results in (
        ctmil.predict(run.out, tmp_path / "scans", out=tmp_path / "a", report=True),
        ctmil.evaluate(run.out, tmp_path / "scans", labels, out=tmp_path / "b"),
    ):
        assert "Uneven slice spacing" in pd.read_csv(results.out / "scans.csv").warning[0]
        page = results.report.read_text()
        assert "gap: Uneven slice spacing" in page and "…456789" in page and "3680043" not in page


@pytest.mark.parametrize(
    "options, message",
    [
        ({"maps": "nifty"}, "Did you mean 'nifti'"),
        ({"colours": "jett"}, "Did you mean 'jet'"),
        ({"group": "fractur"}, "Did you mean 'fracture'"),
        ({"masks": "nowhere"}, "no masks here"),
        ({"attention": True}, "--maps"),
    ],
)
def test_a_bad_option_is_refused_before_training(data, tmp_path, options, message):
    with pytest.raises(ctmil.InputError, match=message):
        ctmil.train(data.scans, data.scan_labels, label="lesion", out=tmp_path, **options)
    assert not list(tmp_path.iterdir())
