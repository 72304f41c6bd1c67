import numpy as np
import pytest
import torch

from ctmil.methods.dense.atlas import draw_atlas
from ctmil.methods.dense.examples import Slices
from ctmil.methods.dense.spotting_detector import SpottingDetector

SIDE = 64


def atlas_of(places, flag="positive", slices_each=1, patients=None):
    """`places` are [scan, output, 2]. A place of -1 means that the label is blank."""
    places = np.repeat(places, slices_each, axis=0)
    known, scans = places[..., 0] >= 0, np.arange(len(places)) // slices_each
    maps = torch.full((*known.shape, SIDE, SIDE), -5.0)
    for row, output in np.ndindex(known.shape):
        maps[row, output, *places[row, output]] = 5
    flags = dict.fromkeys(("outlined", "negative", "positive", "suspected"), known & False)
    patients = scans if patients is None else patients[scans]
    slices = Slices(None, None, scans, patients, **flags | {flag: known})
    return draw_atlas(slices, maps.__getitem__, np.random.default_rng(0)).numpy()


@pytest.mark.parametrize("flag", ["outlined", "positive", "suspected"])
def test_each_output_gets_the_place_of_its_own_lesions_and_blanks_teach_nothing(flag):
    places = np.random.default_rng(0).normal([(13, 45), (49, 21), (0, 0)], 2, (40, 3, 2))
    places[:, 2], places[::2, 1] = -1, -1
    atlas = atlas_of(places.astype(int), flag, slices_each=2)
    assert divmod(atlas[0].argmax(), 32) == pytest.approx((6, 22), abs=1)
    assert divmod(atlas[1].argmax(), 32) == pytest.approx((24, 10), abs=1)
    assert atlas[0, 24, 10] < -3 and atlas[1, -1, -1] == pytest.approx(atlas[1].min())
    assert not atlas[2].any()


def test_lesions_that_lie_anywhere_give_a_flat_atlas_however_many_slices_show_each():
    places = np.stack(np.mgrid[4:64:14, 4:64:14], axis=-1).reshape(-1, 1, 2)
    assert not atlas_of(places, slices_each=10).any()


def test_one_patients_scans_are_no_evidence_for_each_other():
    places = np.repeat([[(8, 8)], [(56, 56)]], 10, axis=0)
    assert not atlas_of(places, patients=np.arange(20) // 10).any()
    assert not atlas_of(places, patients=np.zeros(20, int)).any()
    assert np.ptp(atlas_of(places)) > 3


@pytest.mark.parametrize("share", [0, 1])
def test_the_atlas_decides_between_equal_spots_and_leaves_the_outside_lowest(share):
    detector, spots = SpottingDetector(2, 3, 1, 4, 1), torch.full((2, 1, 8, 8), -11.0)
    spots[0, 0, 2, 1], spots[1, 0, 2, 6], spots[:, 0, 7] = 6, 6, -12
    detector.spotter_share.fill_(share)
    detector.atlas[:, :, :16] = -3
    cells, slices = detector.score(detector.forward_features(torch.zeros(2, 2, 2, 14)), spots)
    assert (slices[1] - slices[0]).item() == pytest.approx(3, abs=0.05)
    assert (cells[1, 2, 6] - cells[0, 2, 1]).item() == pytest.approx(3)
    assert (cells[:, 7] == -12).all() and cells[:, :7].min() > -12
