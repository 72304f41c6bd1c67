"""A model saved in format 1 opens, and predicts the same, in every release. Never remake it.

It was trained on phantoms with the `auto` preset and a tiny trunk with random weights.
"""

import json
from pathlib import Path

import numpy as np

import ctmil

FOLDER = Path(__file__).parent / "format-1"


def predict():
    rows, columns = np.mgrid[:80, :80]
    pixels = np.where(np.hypot(rows - 40, columns - 38) < 30, 30 + rows % 5, -1000)
    pixels = np.stack([pixels] * 3).astype(np.int16)
    pixels[1, 24:40, 40:54] += 40
    model = ctmil.load(FOLDER, set={"hardware.precision": "float32", "hardware.device": "cpu"})
    prediction = model.predict(ctmil.Scan(pixels, hounsfield=True))
    return {
        "probability": prediction.probabilities["lesion"],
        "slice_scores": prediction.slice_scores["lesion"].tolist(),
        "map": prediction.maps()[1, 10::20, 10::20].tolist(),
    }


def test_it_predicts_as_it_did():
    actual = predict()
    for name, expected in json.loads((FOLDER / "predictions.json").read_text()).items():
        np.testing.assert_allclose(actual[name], expected, rtol=2e-3, atol=1e-6)
