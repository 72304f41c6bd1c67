"""The report's cases stay within their bytes, and keep the slices that matter."""

import json

import numpy as np

from ctmil.findings import CellMap, find_candidates
from ctmil.preprocessing.crop import CropTransform, Grid
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.viewer import MOST_CASES, Layer, choose_slices, describe_case, with_pictures
from ctmil.scans import Scan, summarise


def embed(count, targets, labels=None):
    """The pixels are noise, which takes more room than any scan."""
    random = np.random.default_rng(0)
    pixels = np.broadcast_to(
        random.integers(256, size=(448, 448), dtype=np.uint8), (count, 448, 448)
    )
    scan, scores = Scan(pixels, hounsfield=False), random.random(count)
    cells = (random.random((count, 32, 32)) ** 8 * scores[:, None, None]).astype(np.float32)
    evidence = CellMap(cells, CropTransform.even((32, 32), (448, 448)), Grid.even((32, 32)))
    maps, found = {"evidence": evidence, "attention": evidence}, find_candidates(evidence)
    layers = [Layer("x", 1, labels, scores=scores, candidates=found, maps=maps)] * targets
    shown = choose_slices(layers, {}, count, MOST_CASES)
    record = describe_case("a", summarise(scan), Recipe(), layers, {}, "", shown)
    return with_pictures(record, scan, MOST_CASES), scores


def test_several_targets_cost_an_ordinary_scan_no_slice():
    record, _ = embed(40, targets=6)
    assert list(record["pictures"]) == list(range(40))
    assert MOST_CASES * len(json.dumps(record)) < 21e6


def test_a_long_scan_keeps_its_best_and_its_labelled_slices_and_some_from_end_to_end():
    record, scores = embed(300, targets=6, labels=np.arange(300) == 101)
    assert {scores.argmax(), 101} < set(record["pictures"])
    assert np.diff([-1, *record["pictures"], 300]).max() <= 10
    assert MOST_CASES * len(json.dumps(record)) < 21e6
