import numpy as np
import pytest
import torch
from torch.nn import functional

from ctmil import InputError
from ctmil.config.settings import Trunk
from ctmil.methods.pcrl.network import PCRL, KeyQueue
from ctmil.methods.pcrl.objective import PatchView, PCRLObjective, contrast
from ctmil.methods.pcrl.settings import Pretraining
from ctmil.networks import Encoder
from ctmil.networks.fusion import trainable
from ctmil.runtime.device import Runtime

EXACT = Runtime(torch.device("cpu"), torch.float32)


def network(name="test_resnet"):
    torch.manual_seed(0)
    return PCRL(Encoder(Trunk(name=name, weights="random", patch_size=32), 1, 64), 32, 20)


@pytest.mark.parametrize("reconstruct_key", [True, False])
def test_one_step_follows_the_method(reconstruct_key):
    pcrl, patches = network(), torch.rand(6, 1, 32, 32)
    for weight in pcrl.momentum.parameters():
        weight += torch.randn_like(weight) * 0.02
    one, two = PatchView.draw(patches), PatchView.draw(patches)
    objective = PCRLObjective(pcrl, Pretraining(reconstruct_key=reconstruct_key), EXACT)
    losses = objective.losses_of(one, two, 0.7)

    f1, f2 = (
        pcrl.ordinary.encoder.pyramid(one.augmented),
        pcrl.momentum.encoder.pyramid(two.augmented),
    )
    q, k = pcrl.ordinary.head(f1[-1].mean((2, 3))), pcrl.momentum.head(f2[-1].mean((2, 3)))
    for pyramid, view in ((f1, one), (f2, two)):
        pyramid[-1] = pyramid[-1] * pcrl.gate(view.symmetry.indicator)[:, :, None, None]
    y1, y2 = one.symmetry.apply(one.augmented), two.symmetry.apply(two.augmented)
    hybrid = [0.7 * a + 0.3 * b for a, b in zip(f1, f2, strict=True)]
    pairs = [(f1, y1), (hybrid, 0.7 * y1 + 0.3 * y2), (f2, y2)][: 2 + reconstruct_key]
    errors = [(pcrl.decoder(pyramid) - target).square().mean() for pyramid, target in pairs]
    torch.testing.assert_close(losses["contrast"], contrast(q, k, pcrl.queue.keys, 0.2))
    torch.testing.assert_close(losses["reconstruction"], sum(errors) / len(errors))


@pytest.mark.parametrize("second_pass", [False, True])
def test_the_momentum_encoder_gets_no_gradient_and_follows(second_pass):
    pcrl = network()
    objective = PCRLObjective(
        pcrl, Pretraining(encoder_momentum=0.9, second_pass=second_pass), EXACT
    )
    before = {name: weight.clone() for name, weight in pcrl.momentum.named_parameters()}
    with trainable(pcrl.ordinary):
        sum(objective.losses(torch.rand(6, 1, 32, 32)).values()).backward()
        for name, weight in pcrl.named_parameters():
            assert (weight.grad is None) == name.startswith("momentum"), name
        torch.optim.SGD(pcrl.ordinary.parameters(), 0.1).step()
        objective.after_step()
    for name, weight in pcrl.momentum.named_parameters():
        expected = 0.9 * before[name] + 0.1 * pcrl.ordinary.get_parameter(name)
        torch.testing.assert_close(weight, expected)
    assert pcrl.queue.cursor == 6
    torch.testing.assert_close(pcrl.queue.keys.norm(dim=1), torch.ones(20))


def test_the_queue_wraps_and_is_saved():
    queue, keys = KeyQueue(5, 8), functional.normalize(torch.randn(9, 8))
    queue.push(keys[:3])
    queue.push(keys[3:7])
    restored = KeyQueue(5, 8)
    restored.load_state_dict(queue.state_dict())
    restored.push(keys[7:])
    assert torch.equal(restored.keys, keys[[5, 6, 7, 8, 4]])


def test_the_decoder_for_vgg11_has_the_specified_widths():
    widths = [(b[0].in_channels, b[0].out_channels) for b in network("vgg11").decoder.blocks]
    assert widths == [(1024, 256), (768, 128), (384, 64), (192, 32), (32, 16)]


@pytest.mark.parametrize("name", ["lenet", "mobilenetv3_small_050", "convnext_atto"])
def test_any_pyramid_will_do(name):
    losses = PCRLObjective(network(name), Pretraining(), EXACT).losses(torch.rand(4, 1, 32, 32))
    assert all(0 < loss < 20 for loss in losses.values())


@pytest.mark.parametrize("name", ["test_resnet", "lenet"])
def test_the_decoder_upsamples_joins_and_convolves(name):
    pcrl = network(name)
    pyramid = pcrl.ordinary(torch.rand(4, 1, 32, 32)).pyramid
    *skips, maps = pyramid
    for block in pcrl.decoder.blocks:
        maps = functional.interpolate(maps, skips[-1].shape[-1] if skips else 32)
        maps = block(torch.cat([maps, skips.pop()], dim=1) if skips else maps)
    torch.testing.assert_close(pcrl.decoder(pyramid), pcrl.decoder.head(maps), atol=1e-3, rtol=0)


def test_a_transformer_is_refused():
    with pytest.raises(InputError, match="pyramid"):
        network("vit_tiny_patch16_224")


def test_contrast():
    rng = np.random.default_rng(0)
    raw = [rng.normal(size=(count, 8)) for count in (4, 4, 9)]
    q, k, queue = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in raw)
    own = np.exp((q * k).sum(1) / 0.2)
    expected = -np.log(own / (own + np.exp(q @ queue.T / 0.2).sum(1))).mean()
    assert contrast(*map(torch.tensor, (*raw[:2], queue)), 0.2).item() == pytest.approx(expected)
