"""The default method does not lean on how a scan was sliced."""

import numpy as np
import torch

import ctmil
from ctmil.methods.dense.examples import Slices
from ctmil.methods.dense.views import Resliced
from ctmil.preprocessing.prepare import Recipe
from ctmil.training.member import Bag, Logits, score_members
from ctmil.validation.calibration import _scan_blend
from tests.methods.test_spotting import case


def test_a_resliced_copy_is_mirrored_and_half_of_it_lies_between_neighbours():
    images = torch.zeros(80, 1, 2, 2, dtype=torch.uint8)
    images[..., 0], images[::2, ..., 1] = 100, 200
    mixed, even = Resliced().make(images, case([0]), Recipe())[:, 0, 0].T
    moved = (mixed.int() - images[:, 0, 0, 1]).abs()
    assert (even == 100).all()
    assert 25 < (moved > 0).sum() < 55
    assert 80 < moved.max() <= 100


def test_only_slices_of_one_scan_that_are_clear_alike_are_mixed():
    negative = np.array([[1, 1], [1, 1], [1, 0], [1, 1], [1, 1], [0, 1], [1, 1]], bool)
    scans, outlined = np.array([0, 0, 0, 0, 1, 1, 1]), np.zeros_like(negative)
    outlined[5, 0] = True
    slices = Slices(None, None, scans, scans, outlined, negative, ~negative, outlined & False)
    assert np.flatnonzero(slices.clear_like_the_next(np.arange(7))).tolist() == [0, 2]


def test_empty_slices_change_neither_the_overview_nor_the_other_slices(tiny_run, phantoms):
    model = ctmil.load(tiny_run.out, set={"hardware.precision": "float32"})
    bag = model.bag_of_scan(ctmil.read_scan(phantoms.scans / "head001"), model.recipe())
    images = torch.cat([bag.images(), torch.zeros_like(bag.images())])
    (own,), (padded,) = (
        score_members(model.members[0][:1], one, model.runtime)
        for one in (bag, Bag.of(images, bag.transform, model.runtime))
    )
    slices, empty = padded.slice_logits.chunk(2)
    assert own.overview.abs() > 0.01
    torch.testing.assert_close(padded.overview, own.overview, atol=1e-3, rtol=0)
    torch.testing.assert_close(slices, own.slice_logits)
    assert empty.max() < -9


def test_the_overview_counts_only_where_validation_shows_it_to_beat_chance():
    rng, labels = np.random.default_rng(0), np.float32([[0, 0], [1, 1]] * 20)
    own = labels + rng.normal(size=labels.shape)
    overview = labels * [2, 0.2] + rng.normal(size=(20, 2)).repeat(2, axis=0)
    outputs = [
        Logits(*torch.tensor(np.array(pair)), None) for pair in zip(own, overview, strict=True)
    ]
    strong, weak = _scan_blend(outputs, labels, list(map(str, range(40)))).overview
    assert strong > 0.5
    assert weak == 0
