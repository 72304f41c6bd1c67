import copy

import pytest
import torch
from timm.layers import Conv2dSame
from torch import nn

import ctmil
from ctmil.config.settings import Hardware, Trunk
from ctmil.model import encode
from ctmil.networks import Encoder
from ctmil.networks.steps import NotPlainError, list_steps
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import Runtime, seeded
from ctmil.scans.phantoms import make_phantom
from tests.tiny import TINY

FAST = Runtime.choose(Hardware(device="cpu"))
EXACT = Runtime.choose(Hardware(device="cpu", precision="float32"))
needs_vnni = pytest.mark.skipif(not FAST.integers, reason="the CPU has no VNNI")


def build(name, **settings):
    with seeded(0):
        encoder = Encoder(Trunk(name=name, weights="random", int8=True, **settings), 1, 64)
        # timm starts each residual branch at zero, which would leave the sums untested.
        for module in encoder.modules():
            if isinstance(module, torch.nn.Conv2d) and not module.weight.any():
                torch.nn.init.kaiming_normal_(module.weight)
    return encoder


def error(actual, expected):
    return float((actual.float() - expected).norm() / expected.norm())


@needs_vnni
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("resnet18", {"stages": 2}),
        ("resnet34", {"fine_map": True}),
        ("vgg11", {"patch_size": 32}),
    ],
)
def test_integers_give_the_floating_point_features_but_for_rounding(name, settings):
    scan = make_phantom("head", slices=3, size=64).scan
    images = torch.from_numpy(Recipe(windows=["brain"], size=64).prepare(scan).images)
    encoder = build(name, **settings)
    expected = encode(encoder, images, EXACT)
    encoder.quantise()
    actual = encode(encoder, images, FAST)
    assert "_kernels" in vars(encoder.int8)
    assert error(encode(encoder, images, EXACT), expected) < 0.05
    assert error(actual, expected) < 0.15
    assert torch.equal(encode(copy.deepcopy(encoder), images[1:2], FAST), actual[1:2])


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_vit"])
def test_a_trunk_with_other_layers_is_refused(name):
    with pytest.raises(ctmil.InputError, match=r"trunk\.int8=false"):
        build(name).quantise()


@needs_vnni
def test_a_saved_model_predicts_as_it_did_and_nearly_so_without_integers(phantoms, tmp_path):
    changes = TINY | {"trunk.name": "resnet18", "trunk.int8": True, "validation.test_fold": "0"}
    run = ctmil.train(
        phantoms.scans, phantoms.scan_labels, out=tmp_path, preset="quick", set=changes
    )
    row = run.scans.dropna(subset="probability").iloc[0]
    for precision, tolerance in (("auto", 1e-4), ("float32", 0.05)):
        model = ctmil.load(tmp_path, set={"hardware.precision": precision})
        probability = model.predict(phantoms.scans / row.scan).finding().probability
        assert probability == pytest.approx(row.probability, abs=tolerance)


class TwoStages(nn.Module):
    def __init__(self, convolution, shared):
        super().__init__()
        self.convolution, self.relu, self.shared = convolution(1, 4, 3), nn.ReLU(), shared

    def forward(self, images):
        before = self.convolution(images)
        after = self.relu(before)
        return [before if self.shared else after, after]


def test_only_layers_that_a_fused_kernel_would_compute_alike_are_fused():
    (step,), stages = list_steps(TwoStages(nn.Conv2d, shared=False))
    assert step.rectified and stages == [1, 1]
    for trunk in (TwoStages(nn.Conv2d, shared=True), TwoStages(Conv2dSame, shared=False)):
        with pytest.raises(NotPlainError):
            list_steps(trunk)
