import numpy as np
import pytest
import torch
from scipy import ndimage

from ctmil.methods.dense.crops import cut
from ctmil.methods.dense.organs import organ_depths
from ctmil.methods.dense.planting import plant
from ctmil.preprocessing.prepare import Recipe
from ctmil.scans.phantoms import make_phantom


def plant_one(image, kind, windows, rng):
    image = torch.from_numpy(image)
    depths = organ_depths(image[0])[None]
    planted = plant(image[None], depths, np.array([kind]), image.shape[-1], windows, rng)
    return planted.images[0].round().numpy(), planted.masks[0, 0].numpy()


@pytest.mark.parametrize(
    ("anatomy", "window", "kind", "sign"),
    [("head", "brain", 0, 1), ("head", "brain", 1, -1), ("chest", "lung", 2, 1)],
)
def test_lesions_lie_in_the_organ_and_agree_between_windows(anatomy, window, kind, sign):
    phantom = make_phantom(anatomy, slices=3, size=256)
    recipe = Recipe(windows=[window, "-200/2400"])
    image, rng = recipe.prepare(phantom.scan).images[1], np.random.default_rng(0)
    organ = ndimage.binary_dilation(ndimage.binary_fill_holes(phantom.organ[1]), iterations=4)
    inside = []
    for _ in range(12):
        planted, mask = plant_one(image, kind, recipe.windows, rng)
        change, core = planted.astype(float) - image, mask > 0.5
        inside.append(organ[core].mean() > 0.9)
        assert np.sign(change[0][core].mean()) == sign
        assert not change[:, mask < 1e-3].any()
        core &= (planted[0] > 0) & (planted[0] < 255)
        first, second = (
            c[core].mean() * w.width / 255 for c, w in zip(change, recipe.windows, strict=True)
        )
        assert second == pytest.approx(first, abs=6, rel=0.1)
    assert np.mean(inside) >= 0.75


@pytest.mark.parametrize("kind", range(3))
def test_an_empty_slice_is_left_alone(kind):
    planted, mask = plant_one(np.zeros((1, 64, 64), np.uint8), kind, (), np.random.default_rng(0))
    assert not planted.any() and not mask.any()


@pytest.mark.parametrize("place", [(0, 0), (128, 40), (255, 250)])
def test_a_crop_mostly_shows_its_place_and_moves_image_and_mask_alike(place):
    canvas = np.zeros((2, 256, 256), np.uint8)
    canvas[:, max(place[0] - 3, 0) : place[0] + 4, max(place[1] - 3, 0) : place[1] + 4] = 255
    crops = cut(
        [canvas] * 40, np.array([place] * 40), np.random.default_rng(0), torch.device("cpu")
    )
    assert crops.shape == (40, 2, 64, 64) and torch.equal(crops[:, 0], crops[:, 1])
    assert (crops.amax(dim=(1, 2, 3)) > 200).sum() >= 36
