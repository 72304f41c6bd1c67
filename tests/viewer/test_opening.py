"""Every scan of a run opens with its own pixels and its out-of-fold map."""

import base64
import json
import shutil
import signal
import subprocess
import sys
import zipfile
import zlib
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest

import ctmil
from ctmil.config.inputs import Reading, Target
from ctmil.preprocessing.prepare import Recipe
from ctmil.scans.phantoms import make_phantom, write_dicom_series
from ctmil.viewer.archive import Entry, Given, Index
from ctmil.viewer.ranking import Ranking
from ctmil.viewer.run import Run
from tests.viewer.serving import client, copy_of


def evidence(record):
    saved = record["layers"][0]["maps"]["evidence"]
    levels = np.frombuffer(zlib.decompress(base64.b64decode(saved["levels"])), np.uint8)
    return levels * saved["top"] / saved["steps"], saved["top"] / saved["steps"]


@pytest.mark.parametrize("saved", [True, False])
def test_the_map_is_that_of_the_fold_that_never_saw_the_patient(
    phantoms, tiny_run, tmp_path, saved
):
    folder, model = copy_of(tiny_run, tmp_path), ctmil.load(tiny_run.out)
    if not saved:
        (folder / "viewer.zip").unlink()
    with client(folder, None if saved else phantoms.scans) as own:
        assert own.names == tiny_run.scans.scan.tolist()
        for row in tiny_run.scans.drop_duplicates("fold").itertuples():
            scan, record = ctmil.read_scan(phantoms.scans / row.scan), own.scan(row.scan)["record"]
            assert record["layers"][0]["probability"] == pytest.approx(row.probability)
            shown, step = evidence(record)
            for fold in range(3):
                one = model.of_fold(fold).predict(scan).finding()
                drawn = (one.heat * one.slice_scores[:, None, None]).ravel()
                assert (np.abs(shown - drawn)[shown > 0].max() < 0.6 * step) == (fold == row.fold)
            sent = own.ask(f"/scans/{own.names.index(row.scan)}/pixels/0").content
            assert sent == scan.pixels.astype("<i2").tobytes()


@pytest.mark.parametrize("saved", [True, False])
def test_moved_scans_are_given_and_changed_ones_are_not_shown(phantoms, tiny_run, tmp_path, saved):
    folder, moved = copy_of(tiny_run, tmp_path), shutil.copytree(phantoms.scans, tmp_path / "moved")
    if not saved:
        (folder / "viewer.zip").unlink()
        with pytest.raises(ctmil.InputError, match=r"ctmil view .* SCANS"):
            Run(folder)
    for name in ("head001", "head002"):
        shutil.rmtree(moved / name)
    write_dicom_series(make_phantom(slices=6, size=64, seed=99).scan, moved / "head001")
    other = (
        tiny_run.scans.set_index("scan").fold.loc["head005":].ne(tiny_run.scans.fold[1]).idxmax()
    )
    (moved / other).rename(moved / "head002")
    (moved / "head003").rename(moved / "HEAD003")
    with client(folder, moved) as own:
        for name in ("head001", "head002"):
            assert "not the pixels that the run scored" in own.scan(name)
            assert own.ask(f"/scans/{own.names.index(name)}/pixels/0").status == 422
            assert "not the pixels" in own.change(name, "label")
        assert f"no scan called '{other}'" in own.scan(other)
        assert [own.scan(name)["record"]["name"] for name in ("head003", "head004")]


def test_a_prediction_opens_and_its_archive_names_no_patient(tiny_run, tmp_path):
    uid = "1.2.826.0.1.3680043.8.498.1234567890123456789"
    for seed, name in enumerate(["a", "b"]):
        scan = make_phantom(slices=5, size=48, seed=seed).scan
        write_dicom_series(scan, tmp_path / "scans" / name / uid, patient_id=f"MRN77{seed}")
    results = ctmil.predict(tiny_run.out, tmp_path / "scans", out=tmp_path / "out")
    with zipfile.ZipFile(results.out / "viewer.zip") as archive:
        text = "".join(archive.read(name).decode() for name in archive.namelist())
    assert "MRN77" not in text and "3680043" not in text
    assert results.slices.sop_instance_uid[0] not in text
    with client(results.out) as own:
        record = own.scan(own.names[1])["record"]
        assert record["images"] == [1, 2, 3, 4, 5] and record["numbers"] == [0, 1, 2, 3, 4]
        own.change(own.names[1], "label", value=1)
    assert pd.read_csv(results.out / "corrections" / "labels.csv").lesion.tolist()[1] == 1
    (results.out / "viewer.zip").unlink()
    with client(results.out, tmp_path / "scans") as own:
        (layer,) = own.scan(own.names[1])["record"]["layers"]
        assert layer["maps"] == {} and layer["peaks"] == record["layers"][0]["peaks"]


def test_the_command_serves_without_torch_until_it_is_interrupted(tiny_run):
    code = "import sys; sys.modules['torch'] = None; from ctmil.cli import main; main()"
    command = [sys.executable, "-c", code, "view", tiny_run.out, "--no-browser"]

    def interruptible():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=interruptible
    ) as process:
        try:
            assert "18 scans" in process.stdout.readline()
            link = process.stdout.readline().strip().replace("/?", "/scans/0?")
            assert link.startswith("http://127.0.0.1:")
            assert (
                json.load(build_opener(ProxyHandler({})).open(link))["record"]["name"] == "head001"
            )
        finally:
            process.send_signal(signal.SIGINT)
        assert "No label has been corrected" in process.stdout.read()
    assert process.returncode == 0


def test_the_orders_of_the_list():
    cases = {"sure": (1, 0.9), "fair": (1, 0.7), "missed": (1, 0.4), "clear": (0, 0.1)}
    cases |= {"alarm": (0, 0.55), "mislabelled": (0, 0.95), "unread": (None, 0.5)}
    entries = [
        Entry(name=name, given=[Given(label=label)], probabilities=[p], predicted=[p >= 0.5])
        for name, (label, p) in cases.items()
    ]
    target = Target(column="x", classes=("0", "1"))
    index = Index(reading=Reading(), recipe=Recipe(), targets=[target], palette=[], entries=entries)
    rows = [Ranking(index).row(one, [one.given[0].label], one.name == "fair") for one in entries]

    def order(key):
        keyed = [row for row in rows if getattr(row, key) is not None]
        return [row.name for row in sorted(keyed, key=lambda row: -getattr(row, key))]

    assert order("error")[:4] == ["mislabelled", "missed", "alarm", "fair"]
    assert order("doubt") == ["mislabelled", "missed"]
    assert order("worth") == ["missed", "sure", "unread"]
