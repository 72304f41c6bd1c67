import numpy as np
import torch
from scipy import ndimage

from ctmil.methods.pcrl.augment import Augmentation, Symmetry


def test_a_batch_equals_each_patch_augmented_alone():
    torch.manual_seed(0)
    patches = torch.rand(12, 2, 32, 32)
    drawn = Augmentation.draw(12, 32, patches.device)
    for index, result in enumerate(drawn.finish(drawn.crop(patches))):
        top, left = drawn.shifts[index] + 4
        padded = np.pad(patches[index], ((0, 0), (4, 4), (4, 4)))
        degrees = np.degrees(drawn.radians[index].item())
        cropped = padded[:, top : top + 32, left : left + 32]
        expected = ndimage.rotate(cropped, degrees, (1, 2), False, order=1, mode="grid-constant")
        expected = expected[..., ::-1] if drawn.flips[index] else expected
        for row, column in drawn.holes[index].tolist():
            expected[:, max(row - 2, 0) : row + 2, max(column - 2, 0) : column + 2] = 0
        assert abs(degrees) <= 10
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_the_indicator_names_the_symmetry():
    torch.manual_seed(0)
    patches = torch.rand(128, 1, 5, 5)
    drawn = Symmetry.draw(128, patches.device)
    assert len(drawn.indicator.unique(dim=0)) == 16
    for patch, code, result in zip(
        patches.numpy(), drawn.indicator, drawn.apply(patches), strict=True
    ):
        flipped = np.flip(patch, [axis + 1 for axis in (0, 1) if code[axis]])
        assert np.array_equal(result, np.rot90(flipped, int(code[2:].argmax()), (1, 2)))
