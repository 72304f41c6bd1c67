import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

from ctmil.report.figures import calibration_points, precision_recall_points, roc_points
from ctmil.report.viewer import MOST_CASES, Layer, embed_case
from ctmil.scans import Scan


def test_curves_have_the_areas_that_scikit_learn_gives():
    random = np.random.default_rng(0)
    scores = random.random(20_000).round(2)
    labels = (random.random(20_000) < scores) * 1.0
    x, y, _ = roc_points(labels, scores)
    assert np.trapezoid(y, x) == pytest.approx(roc_auc_score(labels, scores))
    x, y, _ = precision_recall_points(labels, scores)
    assert np.trapezoid(y, x) == pytest.approx(average_precision_score(labels, scores))
    x, y, _ = calibration_points(labels, scores**2)
    np.testing.assert_allclose(y, np.sqrt(x), atol=0.04)


def layer(scores, maps):
    return Layer("x", 0.5, True, 1.0, scores, scores, None, maps.__getitem__, maps.__getitem__)


def test_long_scans_of_noise_keep_the_page_small_and_their_best_slice():
    random = np.random.default_rng(0)
    shape, scores = (300, 448, 448), random.random(300)
    pixels = np.broadcast_to(random.integers(256, size=shape[1:], dtype=np.uint8), shape)
    layers = [layer(scores, np.broadcast_to(pixels[0] / 255, shape))] * 6
    case = embed_case(Scan(pixels, hounsfield=False), None, layers, {}, "")
    assert MOST_CASES * len(json.dumps(case)) < 21e6
    assert scores.argmax() in [shown["number"] for shown in case["slices"]]


def test_a_case_has_its_true_proportions_and_slices_from_end_to_end():
    maps = np.zeros((200, 40, 60), np.float32)
    maps[:, 8:12, 43:47] = 1
    scan = Scan(np.zeros(maps.shape, np.int16), hounsfield=True, pixel_spacing_mm=(3.0, 1.0))
    case = embed_case(scan, (40, 80), [layer(np.linspace(0, 1, 200), maps)], {}, "")
    assert case["height"] == 2 * case["width"]
    assert np.diff([-1, *(shown["number"] for shown in case["slices"]), 200]).max() <= 7
    address = case["slices"][0]["layers"][0]["evidence"]
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))
    centre = (np.argwhere(picture > 128).mean(axis=0) + 0.5) / picture.shape
    np.testing.assert_allclose(centre, [10 / 40, 45 / 60], atol=0.01)
