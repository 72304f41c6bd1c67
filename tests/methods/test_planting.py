import numpy as np
import pytest
import torch
from scipy import ndimage

from ctmil.methods.dense.planting import Site, organ_depth, plant
from ctmil.preprocessing.prepare import Recipe
from ctmil.scans.phantoms import make_phantom


def plant_one(image, windows, rng):
    image = torch.from_numpy(image)
    depth = organ_depth(image[0])
    sites = [Site.draw(depth, rng)]
    planted = plant(image[None], depth[None, None], sites, len(depth), windows, rng)
    return planted.images[0].round().numpy(), planted.masks[0].numpy()


@pytest.mark.parametrize(("anatomy", "window"), [("head", "brain"), ("chest", "lung")])
def test_lesions_of_both_kinds_lie_in_the_organ_and_agree_between_windows(anatomy, window):
    phantom = make_phantom(anatomy, slices=3, size=256)
    recipe = Recipe(windows=[window, "-200/2400"])
    image, rng = recipe.prepare(phantom.scan).images[1], np.random.default_rng(0)
    organ = ndimage.binary_dilation(ndimage.binary_fill_holes(phantom.organ[1]), iterations=4)
    kinds, inside = set(), []
    for _ in range(20):
        planted, masks = plant_one(image, recipe.windows, rng)
        change = planted.astype(float) - image
        kind = masks.sum(axis=(1, 2)).argmax()
        core = masks[kind] > 0.5
        kinds.add(kind)
        inside.append(organ[core].mean() > 0.9)
        assert np.sign(change[0][core].mean()) == (1, -1)[kind]
        assert not change[:, masks[kind] < 1e-3].any()
        core &= (planted[0] > 0) & (planted[0] < 255)
        if kind == 0 and core.any():
            hounsfield = [
                c[core].mean() * w.width / 255 for c, w in zip(change, recipe.windows, strict=True)
            ]
            assert hounsfield[1] == pytest.approx(hounsfield[0], abs=6, rel=0.1)
    assert kinds == {0, 1} and np.mean(inside) >= 0.6


def test_an_empty_slice_is_left_alone():
    planted, masks = plant_one(np.zeros((1, 64, 64), np.uint8), (), np.random.default_rng(0))
    assert not planted.any() and not masks.any()
