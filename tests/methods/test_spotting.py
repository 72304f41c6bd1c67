import numpy as np
import pytest
import torch

from ctmil.cohort import Case
from ctmil.config.inputs import Target
from ctmil.config.settings import Hardware
from ctmil.methods.dense.examples import Slices
from ctmil.methods.dense.fitting import choose_shares
from ctmil.methods.dense.organs import organ_depths
from ctmil.methods.dense.spotter import Spotter, scale_pixels
from ctmil.methods.dense.spotting import CanvasPool, SpotterTraining
from ctmil.methods.dense.spotting_detector import SpottingDetector, soft_maximum
from ctmil.methods.dense.supervision import _flags
from ctmil.runtime.device import Runtime, seeded
from ctmil.scans.outline import Outline
from ctmil.tasks import Tasks, task_for
from tests.cohort.making import scan

NAN = np.nan
YES_NO = Target(column="bleed", classes=("0", "1"))
CLASSES = Target(column="kind", classes=("cyst", "mass", "normal"))
TASKS = Tasks([task_for(YES_NO, slice(0, 1), True, None), task_for(CLASSES, slice(1, 4), False, 2)])


def discs(count):
    rows, columns = np.indices((128, 128))
    tissue = np.random.default_rng(0).normal(110, 5, (count, 1, 128, 128))
    return torch.from_numpy((tissue * (np.hypot(rows - 64, columns - 64) < 56)).astype(np.uint8))


def case(labels, slice_labels=None, **more):
    found = scan("a")
    slice_labels = slice_labels and np.float32(slice_labels)
    return Case("a", found.source, found.summary, "a", 0, np.float32(labels), slice_labels, **more)


def test_scan_labels_choose_each_outputs_kind_of_lesion_and_the_spotter_finds_it():
    images = discs(16)
    canvases = torch.cat([images, torch.stack([organ_depths(one[0]) for one in images])], dim=1)
    images[[1, 3], 0, 32:44, 72:84] -= 60
    images[[4, 6], 0, 80:92, 40:52] += 70
    scans = np.arange(16) // 2
    ill = np.stack([scans < 2, (scans >= 2) & (scans < 4)], axis=1)
    none = np.zeros_like(ill)
    slices = Slices(images.__getitem__, None, scans, scans, none, ~ill, none, ill)
    with seeded(0) as rng:
        spotter = Spotter(1, 3, batch_norm=True)
    pool = CanvasPool(canvases.__getitem__, np.ones(16, bool))
    training = SpotterTraining(spotter, pool, (), Runtime.choose(Hardware(device="cpu")), rng)
    training.learn_planted(120, lambda _: None)
    kinds = training.choose_kinds(slices)
    assert kinds == [1, 0]
    training.learn_findings(slices, kinds, 20, lambda _: None)
    logits = spotter.fused()(scale_pixels(images))
    assert divmod(int(logits[1, 0].argmax()), 32) == pytest.approx((9, 19), abs=1)
    assert divmod(int(logits[4, 1].argmax()), 32) == pytest.approx((21, 11), abs=1)
    assert (logits.amax(dim=(2, 3)) > 0).nonzero().tolist() == [[1, 0], [3, 0], [4, 1], [6, 1]]


def test_fusing_its_batch_norm_leaves_a_spotter_as_it_was():
    spotter, images, plain = Spotter(1, 2, batch_norm=True), scale_pixels(discs(2)), Spotter(1, 2)
    with torch.no_grad():
        for _ in range(30):
            spotter(images)
        plain.load_state_dict(spotter.fused().state_dict())
        torch.testing.assert_close(plain(images), spotter.eval()(images), atol=1e-3, rtol=0)


def test_outlines_slice_labels_and_scan_labels_say_what_each_slice_teaches():
    blank = [NAN] * 3
    outlines = {0: [Outline(1, 1, 3, 3)], 2: [Outline(1, 1, 3, 3, output="bleed")]}
    slice_labels = [[0, *blank], [1, *blank], [NAN, *blank]]
    outlined, negative, positive, suspected = _flags(
        case([1, 0, 1, 0], slice_labels, outlines=outlines), TASKS
    )
    assert np.argwhere(outlined).tolist() == [[0, 2], [2, 0]]
    assert np.argwhere(negative).tolist() == [[0, 0], [0, 1], [1, 1], [2, 1]]
    assert np.argwhere(positive).tolist() == [[1, 0]] and not suspected.any()
    outlined, negative, positive, suspected = _flags(case([NAN, 1, 0, 0]), TASKS)
    assert suspected.tolist() == [[False, True, False, False]] * 3
    assert negative.tolist() == [[False, False, True, False]] * 3


def test_a_spot_raises_the_detectors_logit_in_its_own_cell():
    detector, spots = SpottingDetector(2, 3, 1, 4, 1), torch.full((1, 1, 8, 8), -5.0)
    spots[0, 0, 2, 7] = 1
    cells = detector.cells(detector.forward_features(torch.zeros(1, 2, 2, 14)), spots)[0, ..., 0]
    expected = np.full((8, 8), np.log(np.exp(-3) + 2))
    expected[2, 7] = np.log(np.exp(-3) + 2 * np.exp(6))
    np.testing.assert_allclose(cells.detach(), expected, atol=1e-5)


def test_the_bias_for_a_side_follows_the_anatomy_into_the_mirror_image():
    detector, spots = SpottingDetector(2, 3, 1, 4, 1), torch.zeros(1, 1, 8, 8)
    detector.side.data[:] = 0.3
    exponents = detector.forward_features(torch.zeros(1, 2, 2, 14))
    plain, mirrored = (detector.cells(exponents, spots, flag) for flag in (False, True))
    assert plain[0, 0, -1] - plain[0, 0, 0] > 5
    torch.testing.assert_close(mirrored, plain.flip(2))


def test_each_task_trusts_the_network_that_ranks_its_validation_labels():
    rng, logits = np.random.default_rng(0), {}
    for number in range(60):
        bleed, kind = number % 2, np.eye(3)[number % 3]
        detector, spotter = rng.normal(0, 4, (2, 3, 4))
        spotter[:, 0], detector[:, 1:] = bleed, kind
        own = case([bleed, *kind], [[bleed, NAN, NAN, NAN]] * 3)
        logits[own] = torch.tensor(detector).float(), torch.tensor(spotter).float()
    shares = choose_shares(SpottingDetector(2, 3, 4, 4, 1), TASKS, logits)
    assert shares[0] > 0.85 and shares[1] == shares[2] == shares[3] < 0.15


def test_a_scans_logit_hardly_depends_on_how_it_was_sliced():
    slices = torch.tensor([-5.0, -4, 0, 4, 1, -4, -6])[:, None]
    assert soft_maximum(slices.repeat_interleave(4, 0)) == pytest.approx(soft_maximum(slices))
    longer = torch.cat([slices, torch.full((7, 1), -9.0)])
    assert soft_maximum(longer) == pytest.approx(soft_maximum(slices), abs=0.15)


@pytest.mark.parametrize(("rows", "expected"), [(4, False), (8, True)])
def test_lung_lesions_are_planted_only_where_air_filled_organs_are_large(rows, expected):
    """Four of 128 rows are as much as a head's dark tissue, and eight are less than a chest's."""
    canvases = torch.zeros(4, 3, 128, 128, dtype=torch.uint8)
    canvases[:, 2, :rows] = 1
    pool = CanvasPool(canvases.__getitem__, np.ones(4, bool))
    training = SpotterTraining(Spotter(1, 3), pool, (), None, None)
    assert training._plantable.tolist() == [True, True, expected]
