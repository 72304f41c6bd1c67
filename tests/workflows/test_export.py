"""ONNX Runtime against `predict`."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from typer.testing import CliRunner

import ctmil
from ctmil.cli.commands import app
from ctmil.model.graph import build_graph
from ctmil.scans.phantoms import make_phantom, plant_lesion, write_dicom_series
from ctmil.training.member import Bag
from ctmil.workflows import export
from tests.pages import blocks
from tests.tiny import TINY, write_squares, write_table

# It is read when ONNX Runtime loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

SAVED = Path(__file__).parents[1] / "model"
QUICK = SAVED / "format-1-quick"
FLOAT32 = {"hardware.precision": "float32", "hardware.device": "cpu"}
PHANTOM = plant_lesion(make_phantom("head", slices=11, size=64, seed=5), [1, 2], dense=True).scan


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return cache(lambda run: ctmil.export(run, out=tmp_path_factory.mktemp("onnx") / "m.onnx").out)


def assert_same(run, path, pixels, hounsfield):
    model, session = ctmil.load(run, set=FLOAT32), onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["ctmil"])
    names = [output.name for output in session.get_outputs()]
    assert ("heat" in names) == (
        model.config.preset != "hlfsrnn" and model.config.method != "transformer"
    )
    for count in (1, 2, 3, 4, 5, 6, 11):
        scan = ctmil.Scan(pixels[:count], hounsfield=hounsfield)
        values = session.run(None, {"images": model.recipe().prepare(scan).images})
        given, findings = dict(zip(names, values, strict=True)), model.predict(scan).findings
        assert about["targets"] == list(findings)
        decisions = given["probabilities"] >= about["thresholds"]
        for start, stop in about["exclusive"]:
            classes = given["probabilities"][start:stop]
            decisions[start:stop] = classes == classes.max()
        assert decisions.tolist() == [finding.predicted for finding in findings.values()]
        for index, finding in enumerate(findings.values()):
            # Far tighter than is promised, since tiny models' scores differ little.
            assert given["probabilities"][index] == pytest.approx(finding.probability, abs=1e-5)
            assert given["slice_scores"][:, index] == pytest.approx(finding.slice_scores, abs=1e-5)
            assert (about["slice_thresholds"][index] is None) == (finding.slices_predicted is None)
            if "heat" in given:
                assert given["heat"][..., index] == pytest.approx(finding.heat, abs=1e-3)


@pytest.mark.parametrize("name", ["", "-quick", "-patch-mil", "-hlfsrnn"])
def test_each_preset_matches_predict_for_any_number_of_slices(name, exported):
    run = SAVED / f"format-1{name}"
    onnx.checker.check_model(exported(run), full_check=True)
    assert_same(run, exported(run), PHANTOM.pixels, hounsfield=True)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("auto", {"training.planted_per_scan": 1}),
        (
            "quick",
            {"network.pooling": "transformer", "network.locate": True, "validation.members": 1},
        ),
        ("hlfsrnn", {"network.width": 32, "network.lstm_width": 8, "validation.members": 1}),
    ],
)
def test_slice_labels_of_three_classes_beside_scan_labels_on_an_odd_map(preset, changes, tmp_path):
    kinds = [0, 1, 2] * 6
    names = write_squares(tmp_path / "scans", kinds, slices=3)
    rows = []
    for name, kind in zip(names, kinds, strict=True):
        rows.append((name, None, None, int(kind > 0)))
        rows += [(name, str(n), ["normal", "a", "b"][kind * (n == 1)], None) for n in range(3)]
    columns = dict(zip(("scan", "slice", "kind", "ill"), zip(*rows, strict=True), strict=True))
    table = write_table(tmp_path / "t.csv", **columns)
    changes = TINY | changes | {"preprocessing.size": 72, "validation.folds": 2}
    options = {"label": ["kind", "ill"], "preset": preset, "set": changes | {"trunk.frozen": True}}
    run = ctmil.train(tmp_path / "scans", table, out=tmp_path / "run", **options).out
    assert ctmil.load(run).config.slice_labelled == (True, True, True, False)
    pixels = np.concatenate([ctmil.read_scan(tmp_path / "scans" / n).pixels for n in names[1:5]])
    assert_same(run, ctmil.export(run, out=tmp_path / "m.onnx").out, pixels, hounsfield=False)


def test_grey_values_at_the_very_edge_of_white_fall_on_the_same_side(exported):
    run = SAVED / "format-1"
    three = np.random.default_rng(0).integers(238, 247, (32, 3))
    tiles = np.column_stack([three, round(4 * 255 * 0.95) - three.sum(axis=1)])
    images = np.tile(tiles.reshape(32, 1, 2, 2), (1, 3, 32, 32)).astype(np.uint8)
    model = ctmil.load(run, set=FLOAT32)
    transform = model.recipe().prepare(PHANTOM).transform
    expected = model.predict_bag(Bag.of(torch.from_numpy(images), transform, model.runtime))
    (given,) = onnxruntime.InferenceSession(exported(run)).run(["slice_scores"], {"images": images})
    assert given[:, 0] == pytest.approx(expected.slice_scores["lesion"], abs=1e-5)


def test_slices_that_are_surely_clean_keep_their_scores():
    model = ctmil.load(SAVED / "format-2-auto", set=FLOAT32)
    for fold in model.members:
        for member in fold:
            member.network.priors.data -= 3
    session = onnxruntime.InferenceSession(build_graph(model).SerializeToString())
    (given,) = session.run(["slice_scores"], {"images": model.recipe().prepare(PHANTOM).images})
    assert given[:, 0] == pytest.approx(model.predict(PHANTOM).slice_scores["lesion"], abs=1e-5)


def test_the_file_names_no_scan_and_no_folder(exported):
    content = exported(QUICK).read_bytes()
    seen = json.loads((QUICK / "model.json").read_text())["seen_scans"]
    for secret in (*seen, str(SAVED), sys.prefix, str(Path(ctmil.__file__).parent), '.py"'):
        assert secret.encode() not in content


def test_the_manuals_example_needs_only_the_file(exported, tmp_path):
    shutil.copy(exported(QUICK), tmp_path / "model.onnx")
    write_dicom_series(PHANTOM, tmp_path / "new/017")
    ((_, example),) = blocks("commands.md", "export")
    example += "import sys; assert 'torch' not in sys.modules; print(probabilities[0])"
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path)
    expected = ctmil.load(QUICK, set=FLOAT32).predict(tmp_path / "new/017").finding().probability
    assert float(printed.split()[-1]) == pytest.approx(expected, abs=1e-5)


def test_only_an_earlier_export_is_replaced(exported, tmp_path, monkeypatch):
    ours = onnx.load(exported(QUICK))
    monkeypatch.setattr(export, "build_graph", lambda _: ours)
    others = {"table": b"scan,bleed\n1,0\n", "empty": b""}
    others["theirs"] = onnx.helper.make_model(ours.graph, producer_name="x").SerializeToString()
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ctmil.InputError, match="not a ctmil export"):
            ctmil.export(QUICK, out=tmp_path / name)
        assert (tmp_path / name).read_bytes() == content
    with pytest.raises(ctmil.InputError, match="not a ctmil export"):
        ctmil.export(QUICK, out=tmp_path)
    earlier = shutil.copy(exported(SAVED / "format-1"), tmp_path / "m.onnx")
    done = CliRunner().invoke(app, ["export", str(QUICK), "--out", str(earlier)])
    assert done.exit_code == 0 and "slices × 3 × 64 × 64" in done.stdout
    assert earlier.read_bytes() == exported(QUICK).read_bytes()


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    def depends_on_values(_, images):
        return images + 1 if torch.any(images) else images

    monkeypatch.setattr(ctmil.networks.Encoder, "forward", depends_on_values)
    with pytest.raises(ctmil.InputError, match=r"cannot export.*lenet"):
        ctmil.export(SAVED / "format-1-patch-mil", out=tmp_path / "m.onnx")
    monkeypatch.setattr(export, "_MOST_BYTES", 10**5)
    with pytest.raises(ctmil.InputError, match="an ONNX file holds"):
        ctmil.export(QUICK, out=tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
