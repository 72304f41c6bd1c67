"""Format 1 under the presets other than `auto`, and formats 2 and 3. Never remake these files.

Each was trained on phantoms with a tiny trunk that started from random weights. `quick` has slice
labels, `patch-mil` scan labels for a finding and for three classes, and `hlfsrnn` and
`auto` scan labels. The int8 model is `patch-mil` with a setting that only release 0.2 had.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ctmil
from ctmil.config.loading import load_settings

HERE = Path(__file__).parent


def predict(folder):
    rows, columns = np.mgrid[:80, :80]
    pixels = np.where(np.hypot(rows - 40, columns - 38) < 30, 30 + rows % 5, -1000)
    pixels = np.stack([pixels + index for index in range(7)]).astype(np.int16)
    pixels[1:3, 24:40, 40:54] += 40
    pixels[5, 44:58, 22:36] -= 25
    model = ctmil.load(folder, set={"hardware.precision": "float32", "hardware.device": "cpu"})
    prediction = model.predict(ctmil.Scan(pixels, hounsfield=True))
    return {
        target: {
            "probability": finding.probability,
            "predicted": finding.predicted,
            "slice_scores": finding.slice_scores.tolist(),
            "slice_weights": finding.slice_weights.tolist(),
            "map": prediction.maps(target)[1, 10::20, 10::20].tolist(),
        }
        for target, finding in prediction.findings.items()
    }


@pytest.mark.parametrize(
    "model", ["1-quick", "1-patch-mil", "1-hlfsrnn", "2-auto", "2-int8", "3-auto"]
)
def test_it_predicts_as_it_did(model):
    folder = HERE / f"format-{model}"
    actual, expected = predict(folder), json.loads((folder / "predictions.json").read_text())
    assert list(actual) == list(expected)
    for target, finding in expected.items():
        for name, value in finding.items():
            # A map is stretched to its own range, and its rounding errors with it.
            allowed = 1e-3 if name == "map" else 5e-6
            np.testing.assert_allclose(actual[target][name], value, rtol=0, atol=allowed)


@pytest.mark.parametrize("folder", sorted(HERE.glob("format-*")), ids=lambda path: path.name)
def test_it_can_be_saved_again(folder, tmp_path):
    ctmil.load(folder).save(tmp_path)
    assert predict(tmp_path) == predict(folder)


def test_the_weights_of_another_run_are_refused(tmp_path):
    model = ctmil.load(HERE / "format-1-quick")
    model.save(tmp_path / "one")
    next(model.members[0][0].network.parameters()).data += 1
    model.save(tmp_path / "other")
    shutil.copy(tmp_path / "other" / "weights.safetensors", tmp_path / "one")
    with pytest.raises(ctmil.InputError, match="from another run"):
        ctmil.load(tmp_path / "one")


def test_the_settings_of_earlier_runs_open():
    assert load_settings(config=HERE / "format-2-auto" / "config.toml").network.spotter
    assert load_settings(config=HERE / "format-3-auto" / "config.toml").validation.reuse_folds
    with pytest.warns(UserWarning, match="no longer has trunk.int8"):
        assert load_settings(config=HERE / "format-2-int8" / "config.toml").trunk.name == "lenet"
    with pytest.raises(ctmil.InputError, match="Leave that setting out"):
        load_settings(changes=["trunk.int8=true"])


def test_loading_and_predicting_leave_the_hosts_allocator_alone():
    program = (
        "import sys, numpy, ctmil; from ctmil.runtime.memory import keep_freed_memory; "
        "ctmil.load(sys.argv[1]).predict(ctmil.Scan(numpy.zeros((2, 64, 64), 'int16'), True)); "
        "print(keep_freed_memory.cache_info().misses)"
    )
    command = [sys.executable, "-c", program, HERE / "format-1-quick"]
    assert subprocess.check_output(command, text=True).strip() == "0"
