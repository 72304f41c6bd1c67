"""Whatever is changed, `train` reads the tables as the viewer shows them."""

import csv
import random
import re
import shlex
import shutil
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

import ctmil
from ctmil.cohort import read_labels
from ctmil.cohort.corrections import corrections_caution
from ctmil.scans.phantoms import make_phantom, write_dicom_series
from ctmil.viewer.annotations import Change
from ctmil.viewer.corrections import Corrections
from ctmil.viewer.run import Run
from ctmil.workflows.ingest.survey import gather
from ctmil.workflows.options import settings_from
from tests.report.browsing import browser, drag, picture
from tests.tiny import TINY, write_table
from tests.viewer.serving import client, copy_of

QUICK = {"preset": "quick", "set": TINY | {"training.epochs": 1, "validation.members": 1}}
NAMES = ["=1+1", "-7", "<b>é, x", *(f"{number:03}" for number in range(15))]
KINDS = ["normal", "+cyst", "mass"]


def read_back(scans, table, further=(), **options):
    settings = settings_from(options)
    labels = read_labels(table, settings.table, further=further)
    cohort = gather(scans, labels, settings, split=False)
    cohort.raise_if_fatal()
    return cohort


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Their instance numbers count from 1, so a plain slice number could mean two slices."""
    folder = tmp_path_factory.mktemp("scans")
    for seed, name in enumerate(NAMES):
        scan = make_phantom(slices=3, size=48, seed=seed).scan
        write_dicom_series(scan, folder / name, patient_id=f"p{seed}")
    return folder


@pytest.fixture(scope="module")
def run(scans, tmp_path_factory):
    """It has slice labels, three classes, an inverted and renamed target, and a test fold."""
    folder = tmp_path_factory.mktemp("several")
    rows = [
        (
            name,
            at + 1,
            KINDS[n % 3 * (at == 1)],
            int(n % 2 == 0 or at < 2),
            "ab"[n // 9],
            "Jo Smith",
        )
        for n, name in enumerate(NAMES)
        for at in range(3)
    ]
    table = pd.DataFrame(rows, columns=["scan", "slice", "kind", "No_Bleed", "site", "doctor"])
    table.to_csv(folder / "t.csv", index=False)
    return ctmil.train(
        scans,
        folder / "t.csv",
        out=folder / "run",
        label=["kind", "No_Bleed"],
        positive={"No_Bleed": 0},
        rename={"No_Bleed": "@bleed"},
        slice_numbers="instance",
        fold_column="site",
        preset="quick",
        set=QUICK["set"] | {"validation.test_fold": "a"},
    )


def as_classes(labels):
    """Takes [..., output] of the two targets to their classes, with -1 for unknown."""
    kind = np.where(np.isnan(labels[..., 0]), -1, labels[..., :3].argmax(axis=-1))
    return np.stack([kind, np.nan_to_num(labels[..., 3], nan=-1)], axis=-1).astype(int)


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_are_read_back_as_they_are_shown(scans, run, tmp_path, seed):
    folder, draw = copy_of(run, tmp_path), random.Random(seed)
    corrections = Corrections(opened := Run(folder))
    for _ in range(60):
        number, target = draw.choice([0, 1, 9, 17]), draw.randrange(2)
        kind = draw.choice(["label", "slice", "slice", "slice", "draw", "erase", "undo"])
        if kind == "undo":
            corrections.undo(number)
            continue
        value = 1 if kind == "draw" else draw.choice([None, *range(3 - target)])
        change = Change(
            kind=kind, target=target, value=value, index=draw.randrange(3), edges=(3, 5, 20, 47)
        )
        corrections.make(number, change)

    restarted, saved = Corrections(Run(folder)), folder / "corrections"
    cohort = read_back(scans, saved / "slices.csv", config=saved / "config.toml")
    assert cohort.outputs == ("kind=+cyst", "kind=mass", "kind=normal", "@bleed")
    assert len({case.patient for case in cohort.cases}) == len(cohort.cases)
    assert not [problem for problem in cohort.problems if "left out." in problem.message]
    cases = {case.name: case for case in cohort.cases}
    for number, entry in enumerate(opened.index.entries):
        shown = restarted.annotations(number)
        assert shown == corrections.annotations(number)
        if not (case := cases.get(entry.name)):
            assert all(one.label is None and not one.slices for one in shown)
            continue
        slices = np.full((3, 4), np.nan) if case.slice_labels is None else case.slice_labels
        for target, one in enumerate(shown):
            assert as_classes(case.labels)[target] == (-1 if one.label is None else one.label)
            assert as_classes(slices)[:, target].tolist() == [
                one.slices.get(i, -1) for i in range(3)
            ]
            boxes = [
                (index, box.top, box.left, box.top + box.height - 1, box.left + box.width - 1)
                for index, own in sorted(case.outlines.items())
                for box in own
                if (box.output == "@bleed") == target
            ]
            assert boxes == list(one.boxes)
    for table in saved.glob("*.csv"):
        cells = [cell for row in csv.reader(table.open(encoding="utf-8-sig")) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@")) or "Smith" in cell]


def test_a_box_drawn_in_the_browser_is_of_the_target_that_is_shown(run, tmp_path):
    with client(folder := copy_of(run, tmp_path)) as own, browser() as page:
        # The second scan served only for training, and so has no score.
        for name, output, count in [("000", "kind=mass", 1), ("006", "@bleed", 2)]:
            page.goto(f"{own.link}#{urlencode({'scan': name, 'slice': 0, 'target': output})}")
            page.wait_for_selector(f"#case-name:text-is('{name}')")
            assert picture(page) and ("Probability" in page.inner_text("#facts")) == (count == 1)
            page.click("#tools label:has([value=box])")
            drag(page, (10, 10), (20, 20), side=48)
            page.wait_for_selector("#boxes button")
            assert page.input_value("#scan-label") == page.input_value("#slice-label") == "1"
        page.select_option("#scan-label", label="negative")
        page.wait_for_selector("#boxes button", state="detached")
    boxes = pd.read_csv(folder / "corrections" / "boxes.csv", dtype=str)
    assert boxes[["scan", "target"]].to_numpy().tolist() == [["000", "kind=mass"]]


@pytest.mark.parametrize("with_model", [True, False])
def test_an_earlier_run_keeps_its_classes_and_the_meaning_of_an_inverted_column(
    scans, run, tmp_path, with_model
):
    """Release 0.2.1 wrote no archive, and called an inverted target by its column."""
    folder = copy_of(run, tmp_path)
    (folder / "viewer.zip").unlink()
    if with_model:
        for path in (folder / name for name in ("scans.csv", "slices.csv", "model/model.json")):
            path.write_text(re.sub("'?@bleed", "No_Bleed", path.read_text()))
    else:
        shutil.rmtree(folder / "model")
    with client(folder, scans) as own:
        assert len(own.scan("-7")["record"]["layers"]) == 4
        own.change("=1+1", "slice", target=1, value=1, index=0)
    table = pd.read_csv(folder / "corrections" / "labels.csv").set_index("scan")
    table = table.loc[["'=1+1", "'-7", NAMES[2]]]
    assert table["Bleed" if with_model else "'@bleed"].tolist() == [1, 1, 0]
    assert table["kind"].tolist() == ["normal", "'+cyst", "mass"]


def test_the_tables_need_no_option_and_count_a_removed_label(phantoms, tiny_run, tmp_path):
    folder, before = copy_of(tiny_run, tmp_path), phantoms.scan_labels.read_bytes()
    negative, positive = (tiny_run.scans.query(f"label == {n}").scan.tolist() for n in (0, 1))
    with client(folder) as own:
        own.change(negative[0], "slice", value=1, index=4)
        own.change(negative[1], "draw", value=1, index=2, edges=[10, 12, 20, 30])
        own.change(positive[0], "label", value=None)
        own.change(positive[1], "label", value=0)
        assert own.undo(positive[1])["annotations"][0]["label"] == 1
    saved = folder / "corrections"
    for table, numbers in (("labels.csv", None), ("slices.csv", None), ("slices.csv", "instance")):
        options = {"train_boxes": saved / "boxes.csv", "slice_numbers": numbers}
        cohort = read_back(phantoms.scans, saved / table, **options)
        cases = {case.name: case for case in cohort.cases}
        assert positive[0] not in cases and list(cases[negative[1]].outlines) == [2]
        assert [cases[name].labels[0] for name in [*negative[:3], positive[1]]] == [1, 1, 0, 1]
        (caution,) = corrections_caution(cohort.corrections)
        assert caution.startswith("3 scan labels, 1 slice label and 1 box were changed after")
    assert np.flatnonzero(cases[negative[0]].slice_labels == 1).tolist() == [4]
    assert phantoms.scan_labels.read_bytes() == before

    second = ctmil.evaluate(folder, phantoms.scans, saved / "labels.csv", out=tmp_path / "second")
    with client(second.out) as own:
        own.change(positive[2], "label", value=0)
    cohort = read_back(phantoms.scans, second.out / "corrections" / "labels.csv")
    assert corrections_caution(cohort.corrections)[0].startswith("4 scan labels, 1 slice label")


def test_neither_a_second_viewer_nor_an_edit_by_hand_is_overwritten(tiny_run, tmp_path):
    folder = copy_of(tiny_run, tmp_path)
    table = folder / "corrections" / "labels.csv"
    with client(folder) as one, client(folder) as other:
        one.change("head001", "label", value=None)
        table.write_text("my own work")
        other.change("head002", "label", value=None)
    assert pd.read_csv(table).lesion.isna().tolist()[:3] == [True, True, False]
    assert [path.read_text() for path in table.parent.glob("*edited*")] == ["my own work"]


def test_a_patients_label_is_corrected_for_all_their_scans(scans, tmp_path):
    table = write_table(tmp_path / "s.csv", scan=NAMES, patient=[f"P{n // 2}" for n in range(18)])
    labels = write_table(
        tmp_path / "p.csv", patient=[f"P{n}" for n in range(9)], ill=[0, 1, 0] * 2 + [1] * 3
    )
    run = ctmil.train(scans, table, table=labels, label="ill", out=tmp_path / "run", **QUICK)
    with client(run.out) as own:
        words = shlex.split(own.change("=1+1", "draw", value=1, edges=[4, 4, 9, 9])["command"])
        assert own.scan("-7")["annotations"][0]["label"] == 1
        cohort = read_back(*words[2:4], further=[words[5]], config=words[7])
        assert cohort.by_patient and sum(case.labels[0] for case in cohort.cases) == 12
        own.undo("-7")
        assert own.scan("=1+1")["annotations"] == [{"label": 0, "slices": {}, "boxes": []}]
