"""`ctmil check` and the intake that it shares with the other commands, on real files."""

import errno
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

import ctmil
from ctmil.cli.commands import app
from ctmil.scans import ScanSource
from ctmil.scans.phantoms import make_phantom, write_dicom_series
from ctmil.workflows.ingest import survey
from tests.tiny import TINY, write_squares, write_table

FINDINGS = ["Intraventricular", "Intraparenchymal", "Subarachnoid", "Epidural", "Subdural"]


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    return folder, write_squares(folder, [0, 1] * 12, slices=2)


def head(seed):
    return make_phantom(slices=4, size=32, seed=seed).scan


def test_a_forgotten_slice_column_is_one_problem(squares, tmp_path):
    folder, names = squares
    marks = {finding: [0, 1] * len(names) for finding in FINDINGS}
    table = write_table(tmp_path / "t.csv", scan=np.repeat(names, 2), n=[0, 1] * 24, **marks)
    (problem,) = ctmil.check(folder, table, label=FINDINGS).errors
    assert "--slice-column 'n'" in problem and "23 more scans" in problem


def test_a_wrong_scan_column_is_one_problem(squares, tmp_path):
    table = write_table(tmp_path / "t.csv", scan=[f"x{n}" for n in range(24)], y=[0, 1] * 12)
    (problem,) = ctmil.check(squares[0], table).errors
    assert "no scan was found for 24 names" in problem


def test_a_forgotten_blank_is_one_problem(squares, tmp_path):
    marks = {finding: ["1", ""] * 12 for finding in FINDINGS}
    table = write_table(tmp_path / "t.csv", scan=squares[1], **marks)
    (problem,) = ctmil.check(squares[0], table, label=FINDINGS).errors
    assert problem.count("--blank 0") == 1 and "'Subdural'" in problem


def test_a_forgotten_offset_is_one_problem(tmp_path):
    for n in range(6):
        image = nibabel.Nifti1Image(head(n).pixels.T + np.int16(1024), np.diag([-7, -7, 5, 1]))
        nibabel.save(image, tmp_path / f"s{n}.nii")
    table = write_table(tmp_path / "t.csv", scan=[f"s{n}" for n in range(6)], y=[0, 1] * 3)
    (problem,) = ctmil.check(tmp_path, table).errors
    assert "--offset" in problem and "5 more scans" in problem


def test_five_labels_are_readable_at_80_columns(phantoms, tmp_path):
    names = sorted(path.name for path in phantoms.scans.iterdir())
    marks = {finding: [0, 1] * 9 for finding in FINDINGS}
    table = write_table(tmp_path / "t.csv", scan=names, **marks)
    options = [part for finding in FINDINGS for part in ("--label", finding)]
    arguments = ["check", str(phantoms.scans), str(table), *options]
    lines = CliRunner().invoke(app, arguments, env={"COLUMNS": "80"}).stdout.splitlines()
    assert max(len(line) for line in lines if not line.startswith("Contact sheet")) <= 80
    for finding in FINDINGS:
        assert [finding, "=", "1", "9", "9", "54"] in [line.split() for line in lines]


def test_output_may_be_redirected_to_a_western_code_page(squares, tmp_path, monkeypatch):
    table = write_table(tmp_path / "t.csv", scan=squares[1], dx=["норма", "出血"] * 12)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "ctmil", "check", squares[0], table]
    said = subprocess.run(command, capture_output=True, check=True).stdout.decode("cp1252")
    assert "each scan was counted as one patient" in " ".join(said.split())


def test_what_is_skipped_is_listed(tmp_path):
    write_squares(tmp_path, [0, 1])
    write_squares(tmp_path / "masks", [0, 1])
    assert any("Skipped masks" in remark for remark in ctmil.check(tmp_path).remarks)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (ScanSource, "read", MemoryError(), "out of memory"),
        (survey, "write_text", OSError(errno.EROFS, "Read-only file system"), "CTMIL_CACHE"),
    ],
)
def test_the_machines_fault_is_not_skipped(tmp_path, monkeypatch, owner, name, fault, message):
    def fail(*arguments):
        raise fault

    write_squares(tmp_path, [0, 1])
    monkeypatch.setattr(owner, name, fail)
    with pytest.raises(ctmil.InputError, match=message):
        ctmil.check(tmp_path, skip_unreadable=True)


def test_a_table_by_patient_id_finds_scans_in_folders(tmp_path):
    for n in range(4):
        folder = tmp_path / "scans" / f"lot{n % 2}" / f"anon{n}" / "study" / "plain"
        write_dicom_series(head(n), folder, patient_id=f"H-{n}")
    table = write_table(tmp_path / "t.csv", scan=[f"H-{n}" for n in range(4)], y=[0, 0, 1, 1])
    cases = ctmil.check(tmp_path / "scans", table).cohort.cases
    found = {case.source.files[0].parts[-4]: case.labels[0] for case in cases}
    assert found == {"anon0": 0, "anon1": 0, "anon2": 1, "anon3": 1}


def test_a_viewers_numbers_go_through_the_headers(tmp_path):
    write_dicom_series(head(0), tmp_path / "scans" / "a")
    write_dicom_series(head(1), tmp_path / "scans" / "b")
    table = write_table(tmp_path / "t.csv", scan=["a", "b"], slice=[2, 3], y=[1, 0])
    assert "--slice-numbers" in ctmil.check(tmp_path / "scans", table).errors[0]
    for numbers, index in [("instance", 1), ("index", 2)]:
        cohort = ctmil.check(tmp_path / "scans", table, slice_numbers=numbers).cohort
        assert np.nanargmax(cohort.cases[0].slice_labels) == index


def test_an_inverted_target_from_training_to_another_table(squares, tmp_path):
    folder, names = squares
    own = write_table(tmp_path / "own.csv", scan=names, No_Bleed=[1, 0] * 12, edh=[0, 1] * 12)
    by_slice = {"bleed": [0, 0, 0, 1] * 12, "edh": [0, 0, 0, 1] * 12}
    slices = write_table(
        tmp_path / "s.csv", scan=np.repeat(names, 2), slice=[0, 1] * 24, **by_slice
    )
    options = {"label": ["No_Bleed", "edh"], "positive": {"No_Bleed": 0}, "slice_labels": slices}
    run = ctmil.train(folder, own, out=tmp_path / "run", preset="quick", set=TINY, **options)
    other = ctmil.evaluate(run.out, folder, slices, out=tmp_path / "other")
    for result in (run, other):
        assert set(result.metrics["targets"]) == {"Bleed", "edh"}
        assert result.scans.query("target == 'Bleed'")["label"].tolist() == [0, 1] * 12
        assert result.slices.query("target == 'Bleed'")["label"].tolist() == by_slice["bleed"]
