import numpy as np
import torch

from ctmil.config.settings import Hardware
from ctmil.methods.dense.detector import Detector
from ctmil.methods.dense.planting import organ_depth
from ctmil.methods.dense.spotter import Spotter, with_neighbours
from ctmil.methods.dense.spotting import SpotterObjective, train_spotter
from ctmil.preprocessing.crop import CropTransform, Span
from ctmil.runtime.device import Runtime, seeded
from ctmil.training.store import Stored


def discs(count):
    rows, columns = np.indices((128, 128))
    tissue = np.random.default_rng(0).normal(110, 5, (count, 1, 128, 128))
    return torch.from_numpy((tissue * (np.hypot(rows - 64, columns - 64) < 56)).astype(np.uint8))


def test_a_spotter_taught_on_planted_lesions_finds_a_bright_and_a_dark_square(tmp_path):
    images = discs(6)
    depths = torch.stack([organ_depth(image[0]) for image in images])[:, None]
    whole = CropTransform(Span(0, 1, 1), Span(0, 1, 1))
    stored = Stored.write(tmp_path / "a", torch.cat([with_neighbours(images), depths], 1), whole)
    spotters = []
    for _ in ("taught", "read from the cache"):
        with seeded(0) as rng:
            spotters.append(Spotter(1))
        rows, runtime = [(stored, row) for row in range(6)], Runtime.choose(Hardware(device="cpu"))
        train_spotter(SpotterObjective(spotters[-1], rows, (), runtime, rng), 150, lambda _: None)
    images[0, 0, 32:48, 72:88] += 70
    images[0, 0, 80:96, 40:56] -= 60
    logits, again = (spotter(with_neighbours(images))[0] for spotter in spotters)
    denser, less_dense = (divmod(int(kind.argmax()), 16) for kind in logits)
    assert denser[0] in (4, 5) and denser[1] in (9, 10)
    assert less_dense[0] in (10, 11) and less_dense[1] in (5, 6)
    assert torch.equal(logits, again)


def test_folding_its_batch_norm_leaves_a_spotter_as_it_was():
    spotter, images = Spotter(1), with_neighbours(discs(2))
    with torch.no_grad():
        with spotter.with_batch_norm():
            for _ in range(30):
                spotter(images)
            expected = spotter.eval()(images)
        torch.testing.assert_close(spotter(images), expected, atol=1e-3, rtol=0)
    assert spotter.state_dict().keys() == Spotter(1).state_dict().keys()


def test_the_neighbours_channels_mark_what_is_white_in_the_slices_beside():
    images = torch.tensor([255, 100, 0, 255], dtype=torch.uint8).view(4, 1, 1, 1)
    assert with_neighbours(images)[:, 1:, 0, 0].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]


def test_a_spot_raises_the_detectors_logit_in_its_own_cell():
    detector, spots = Detector(2, 3, 1), torch.full((1, 2, 8, 8), -5.0)
    spots[0, 1, 2, 7] = 1
    cells = detector.cells(detector.forward_features(torch.zeros(1, 2, 2, 14)), spots)[0, ..., 0]
    expected = np.full((8, 8), np.log(np.exp(-3) + 2))
    expected[2, 7] = np.log(np.exp(-3) + 1 + np.exp(6))
    np.testing.assert_allclose(cells.detach(), expected, atol=1e-5)
