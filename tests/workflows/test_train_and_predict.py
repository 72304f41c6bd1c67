import json
import shutil
import socket

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import ctmil
from ctmil import InputError
from ctmil.preprocessing.prepare import apply_window
from ctmil.runtime.cache import cache_root
from ctmil.scans import ScanSource
from tests.tiny import TINY, write_squares, write_table

LONGER = TINY | {"training.epochs": 8}


def auroc(result, target, level="scan"):
    return result.metrics["targets"][target][level]["pooled"]["auroc"]["value"]


def test_several_classes_and_targets_with_blanks(tmp_path):
    kinds = [0, 1, 2] * 10
    names = write_squares(tmp_path / "scans", kinds, slices=2)
    dark = ["" if number < 4 else ["no", "no", "yes"][kind] for number, kind in enumerate(kinds)]
    table = write_table(
        tmp_path / "t.csv",
        scan=names,
        kind=[["none", "bright", "dark"][k] for k in kinds],
        dark=dark,
    )
    result = ctmil.train(
        tmp_path / "scans", table, out=tmp_path / "run", label=["kind", "dark"], set=LONGER
    )
    classes = result.scans[result.scans["target"] != "dark"].groupby("scan")
    np.testing.assert_allclose(classes[["probability", "predicted"]].sum(), 1)
    assert result.scans["label"].isna().sum() == 4
    assert min(auroc(result, name) for name in ("kind", "kind=bright", "dark")) > 0.9
    again = ctmil.evaluate(result.out, tmp_path / "scans", table, out=tmp_path / "again")
    assert auroc(again, "kind") > 0.9


@pytest.mark.parametrize("pooling", ["detector", "attention", "max", "transformer"])
def test_scan_labels_find_the_slice_and_negative_scans_are_cold(pooling, tmp_path):
    names = write_squares(tmp_path / "scans", [0, 1] * 12)
    table = write_table(tmp_path / "t.csv", scan=names, y=[0, 1] * 12)
    result = ctmil.train(
        tmp_path / "scans", table, out=tmp_path / "run", set=LONGER | {"network.pooling": pooling}
    )
    model = ctmil.load(result.out)
    negative, positive = (model.predict(tmp_path / "scans" / name) for name in names[:2])
    assert positive.slice_scores["y"].argmax() == 1
    assert positive.maps().shape == (4, 64, 64)
    assert positive.maps().max() > 2 * negative.maps().max()


def test_slice_labels_for_some_scans_and_scan_labels_for_the_rest(tmp_path):
    names = write_squares(tmp_path / "scans", [0, 1] * 12)
    rows = [
        (name, str(s), int(s == 1 and n % 2)) for n, name in enumerate(names[:12]) for s in range(4)
    ]
    rows += [(name, "", n % 2) for n, name in enumerate(names[12:])]
    table = write_table(
        tmp_path / "t.csv",
        **dict(zip(["scan", "slice", "y"], zip(*rows, strict=True), strict=True)),
    )
    result = ctmil.train(tmp_path / "scans", table, out=tmp_path / "run", set=LONGER)
    assert auroc(result, "y") > 0.9 and auroc(result, "y", "slice") > 0.9
    assert result.slices["label"].notna().sum() == 48


@pytest.mark.parametrize(
    ("task", "labels"), [("any", [0, 1, 1]), ("first", [0, 1, 0]), ("first-alone", [0, 1, np.nan])]
)
def test_the_three_ways_to_define_a_task(task, labels, tmp_path):
    names = write_squares(tmp_path / "scans", [0, 1, 2] * 6, slices=2)
    table = write_table(tmp_path / "t.csv", scan=names, a=[0, 1, 0] * 6, b=[0, 0, 1] * 6)
    run = ctmil.train(
        tmp_path / "scans", table, out=tmp_path / "run", label=["a", "b"], set=TINY | {"task": task}
    )
    external = ctmil.evaluate(run.out, tmp_path / "scans", table, out=tmp_path / "external")
    for result in (run, external):
        np.testing.assert_array_equal(result.scans["label"], labels * 6)


@pytest.mark.parametrize("positive", [False, 0, "false"])
def test_the_positive_value_may_be_falsy(positive, tmp_path):
    names = write_squares(tmp_path / "scans", [0, 1], slices=2)
    table = write_table(tmp_path / "t.csv", scan=names, healthy=[True, False])
    cohort = ctmil.check(tmp_path / "scans", table, positive=positive).cohort
    assert [case.labels[0] for case in cohort.cases] == [0, 1]


def test_a_fixed_test_set_is_scored_by_the_saved_model(phantoms, tmp_path):
    table = pd.read_csv(phantoms.scan_labels)
    table["part"] = np.where(table.groupby("lesion").cumcount() < 3, "test", "development")
    table.to_csv(tmp_path / "t.csv", index=False)
    changes = TINY | {"validation.test_fold": "test"}
    run = ctmil.train(
        phantoms.scans,
        tmp_path / "t.csv",
        out=tmp_path / "run",
        label="lesion",
        fold_column="part",
        set=changes,
    )
    assert set(run.scans["scan"]) == set(table.loc[table["part"] == "test", "scan"])
    model = ctmil.load(run.out)
    for row in run.scans.itertuples():
        assert model.predict(phantoms.scans / row.scan).probabilities["lesion"] == row.probability


def test_a_copy_of_the_model_predicts_offline_and_goes_on_past_a_bad_scan(
    tiny_run, phantoms, tmp_path, monkeypatch
):
    shutil.copytree(tiny_run.out / "model", tmp_path / "copy")
    shutil.copytree(phantoms.scans, tmp_path / "scans")
    broken = sorted((tmp_path / "scans" / "head003").iterdir())[2]
    broken.write_bytes(broken.read_bytes()[:-500])
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    result = ctmil.predict(tmp_path / "copy", tmp_path / "scans", out=tmp_path / "out")
    scans = pd.read_csv(tmp_path / "out" / "scans.csv").set_index("scan")
    assert not result.ok and broken.name in scans.loc["head003", "error"]
    assert scans["probability"].notna().sum() == 17 and scans["label"].isna().all()
    saved = json.loads((tmp_path / "copy" / "model.json").read_text())
    threshold = np.mean([fold["scans"]["thresholds"][0] for fold in saved["folds"]])
    scored = scans.dropna(subset="probability")
    assert (scored["predicted"] == (scored["probability"] >= threshold)).all()


def test_the_kind_of_pixel_is_never_guessed(phantoms, tmp_path):
    for source in phantoms.scans.iterdir():
        (tmp_path / "png" / source.name).mkdir(parents=True)
        for index, image in enumerate(apply_window(ctmil.read_scan(source).pixels, 40, 80)):
            Image.fromarray(image).save(tmp_path / "png" / source.name / f"{index}.png")
    dicom, png = phantoms.scans / "head001", tmp_path / "png" / "head001"
    changes = TINY | {"preprocessing.crop": False}
    for index, (own, other, window) in enumerate([(png, dicom, None), (dicom, png, "brain")]):
        run = ctmil.train(
            own.parent, phantoms.scan_labels, out=tmp_path / str(index), window=window, set=changes
        )
        model = ctmil.load(run.out)
        with pytest.raises(InputError, match="--window"):
            ctmil.predict(run.out, other, out=tmp_path / f"refused{index}")
        assert (
            model.predict(other, window="brain").probabilities == model.predict(own).probabilities
        )
    with pytest.raises(InputError, match="cannot change"):
        model.predict(png, window="lung")


def test_other_work_is_never_overwritten(tiny_run, phantoms, tmp_path):
    (tmp_path / "scans.csv").write_text("mine")
    before = (tiny_run.out / "scans.csv").read_bytes()
    for out in (tmp_path, tiny_run.out):
        with pytest.raises(InputError, match="other work"):
            ctmil.train(phantoms.scans, phantoms.scan_labels, out=out, seed=1, set=TINY)
        with pytest.raises(InputError, match="other work"):
            ctmil.predict(tiny_run.out, phantoms.scans, out=out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert (tiny_run.out / "scans.csv").read_bytes() == before


def test_an_unreadable_scan_stops_training_unless_skipped_and_is_recorded(phantoms, tmp_path):
    shutil.copytree(phantoms.scans, tmp_path / "scans")
    options = {"out": tmp_path / "run", "set": TINY}
    assert ctmil.check(tmp_path / "scans", phantoms.scan_labels, set=TINY).ok
    broken = next((tmp_path / "scans" / "head003").iterdir())
    broken.write_bytes(broken.read_bytes()[:-500])
    with pytest.raises(InputError, match="skip-unreadable"):
        ctmil.train(tmp_path / "scans", phantoms.scan_labels, **options)
    assert not (tmp_path / "run").exists()
    result = ctmil.train(tmp_path / "scans", phantoms.scan_labels, skip_unreadable=True, **options)
    assert [exclusion["scan"] for exclusion in result.metrics["exclusions"]] == ["head003"]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-9] + bytes(9), "damaged"),
        ("model.json", lambda data: data[:200], "damaged"),
        ("model.json", lambda data: data.replace(b'"format": 3', b'"format": 4'), "newer"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(file, damage, message, tiny_run, tmp_path):
    path = shutil.copytree(tiny_run.out / "model", tmp_path / "model") / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        ctmil.load(tmp_path)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("preset", ["auto", "quick", "hlfsrnn", "patch-mil"])
def test_a_model_trained_on_cuda_agrees_with_the_cpu(preset, phantoms, tmp_path):
    changes = TINY | {"hardware.device": "cuda", "pretraining.steps": 2}
    run = ctmil.train(
        phantoms.scans, phantoms.slice_labels, out=tmp_path, preset=preset, set=changes
    )
    cuda, cpu = (
        ctmil.load(run.out, set={"hardware.device": device}).predict(phantoms.scans / "head001")
        for device in ("cuda", "cpu")
    )
    assert cuda.probabilities == pytest.approx(cpu.probabilities, abs=0.02)


def test_evaluate_reads_each_scan_once(tiny_run, phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    read, names = ScanSource.read, []
    monkeypatch.setattr(ScanSource, "read", lambda *a: names.append(a[0].name) or read(*a))
    monkeypatch.setattr("ctmil.workflows.evaluate.publish", lambda _, scored, *rest: scored)
    scored = ctmil.evaluate(tiny_run.out, phantoms.scans, phantoms.scan_labels, out=tmp_path / "e")
    assert sorted(names) == sorted(case.name for case in scored.predictions)


def test_train_reads_a_scan_once_and_keeps_the_pixels_only_of_those_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    names, seen, read = write_squares(tmp_path / "scans", [0, 1] * 6 + [2]), [], ScanSource.read
    labels = write_table(tmp_path / "t.csv", scan=names[:-1], bright=[0, 1] * 6)
    monkeypatch.setattr(ScanSource, "read", lambda *a: seen.append(a[0].name) or read(*a))
    monkeypatch.setattr("ctmil.workflows.train.publish", lambda *_: None)
    ctmil.train(tmp_path / "scans", labels, out=tmp_path / "run", preset="quick", set=TINY)
    assert sorted(seen) == names
    assert len(list((cache_root() / "images").iterdir())) == 12


def test_a_rare_column_stops_only_the_tasks_that_need_it(tmp_path):
    names = write_squares(tmp_path / "scans", [0, 1] * 5, slices=2)
    labels = write_table(tmp_path / "t.csv", scan=names, common=[0, 1] * 5, rare=[1] + [0] * 9)

    def errors(task):
        options = {"label": ["rare", "common"], "set": {"task": task}}
        return " ".join(ctmil.check(tmp_path / "scans", labels, **options).errors)

    assert not errors("any")
    assert "'rare' has 1 patient" in errors("separate")
    assert "'rare' has 1 patient" in errors("first")
