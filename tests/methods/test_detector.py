import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.linear_model import Ridge

from ctmil.config.settings import Trunk
from ctmil.methods.dense.detector import Detector
from ctmil.networks import Encoder
from ctmil.networks.density import density_histograms


def test_density_histograms_match_a_literal_count():
    rng = np.random.default_rng(0)
    grey = np.kron(
        rng.choice([0, 0.3, 0.4, 0.7, 1], (3, 4), p=[0.1, 0.3, 0.3, 0.2, 0.1]), np.ones((8, 8))
    )
    even = np.maximum(
        1 - 4 * (ndimage.maximum_filter(grey, 3) - ndimage.minimum_filter(grey, 3)), 0
    )
    no_black, no_white = ndimage.minimum_filter(grey, 11) > 0, ndimage.maximum_filter(grey, 9) < 1
    smooth = ndimage.uniform_filter(grey, 3, mode="nearest")
    expected = [
        (weight * np.maximum(1 - abs(smooth * 11 - level), 0)).reshape(3, 8, 4, 8).mean((1, 3))
        for weight in (1, even, even * no_black, no_black & no_white)
        for level in range(12)
    ]
    actual = density_histograms(torch.tensor(grey).float()[None, None], (3, 4))
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


@pytest.mark.parametrize("cell", [(0, 3), (2, 1), (3, 2)])
def test_a_bright_cell_lights_its_own_place_on_the_detectors_map(cell):
    encoder = Encoder(Trunk(name="test_resnet", weights="random", fine_map=True), 1, 64)
    head = Detector(encoder.features - 4 * encoder.fine_features, encoder.fine_features, 1, 1)
    for parameter in head.requires_grad_(False).parameters():
        parameter.zero_()
    head.cell.weight[0, 11] = head.readout.weight[0, 0] = 1
    images = torch.zeros(1, 1, 64, 64, dtype=torch.uint8)
    images[..., 16 * cell[0] : 16 * cell[0] + 16, 16 * cell[1] : 16 * cell[1] + 16] = 255
    assert divmod(int(head.cells(head.forward_features(encoder(images)), None).argmax()), 4) == cell


def test_the_overview_is_ridge_regression_on_the_known_labels():
    rng = np.random.default_rng(0)
    scans, labels = rng.normal(size=(20, 4, 3)) * np.arange(1, 4), rng.integers(2, size=20) * 1.0
    means = np.hstack([scans.mean(axis=1), scans.std(axis=1)])
    labels[:3] = np.nan
    head = Detector(3, 1, 1)
    head.fit_overview(torch.tensor(means), torch.tensor(labels)[:, None])
    known, truth = means[3:], labels[3:]
    scaled = (means - known.mean(0)) / (known.std(0) + 0.1 * known.std(0).mean())
    reference = Ridge(1.8).fit(scaled[3:], (truth - truth.mean()) / truth.std(ddof=1))
    actual = [head.overview(torch.tensor(scan).view(4, 1, 1, 3)).item() for scan in scans]
    np.testing.assert_allclose(actual, reference.predict(scaled), atol=1e-4)
