"""Each part against a slow, literal version of its equations."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from ctmil.networks import GatedAttention, HiLo, MaxPooling, MeanPooling, WindowLSTM
from ctmil.networks.lstm import spread_windows
from tests.tiny import attention_head


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def weights_of(module):
    return {name: value.numpy() for name, value in module.state_dict().items()}


def test_gated_attention():
    module, bag = GatedAttention(6, outputs=2, width=4), torch.randn(5, 6)
    w, h = weights_of(module), bag.numpy()
    hidden = h @ w["gates.weight"].T + w["gates.bias"]
    attention = softmax((np.tanh(hidden[:, :4]) * expit(hidden[:, 4:])) @ w["scorer.weight"].T, 0)
    logits = ((attention.T @ h) * w["classifier.weight"]).sum(1) + w["classifier.bias"]
    pooled = module(bag[None])
    np.testing.assert_allclose(pooled.weights[0].detach(), attention, atol=1e-6)
    np.testing.assert_allclose(pooled.logits[0].detach(), logits, atol=1e-6)


@pytest.mark.parametrize(
    ("features", "half", "offset", "tolerance"),
    [
        (torch.float32, False, 300, 1e-3),
        (torch.float32, True, 300, 0.03),
        (torch.bfloat16, True, 1, 0.03),
    ],
)
@pytest.mark.parametrize("width", [4, 15])
def test_features_are_standardised_in_any_precision(features, half, offset, tolerance, width):
    head = attention_head(24, 2, standardise=True, attention_width=width)
    maps = (torch.randn(9, 2, 2, 24) * torch.linspace(1, 3, 24) + offset).to(features)
    deviation, mean = torch.std_mean(maps.flatten(0, 2).float(), dim=0)
    head.standardise_by(mean, deviation)
    w = weights_of(head)
    scaled = (maps.double().flatten(1, 2).numpy() - mean.numpy()) * w["scale"]
    logits = scaled @ w["pooling.classifier.weight"].T + w["pooling.classifier.bias"]
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, half):
        np.testing.assert_allclose(head.forward_features(maps)[:, :, 1], logits, atol=tolerance)


def test_mean_and_max():
    mean, highest, bag = MeanPooling(6), MaxPooling(6), torch.randn(1, 5, 6)
    torch.testing.assert_close(mean(bag).logits, mean.classifier(bag.mean(1)))
    torch.testing.assert_close(highest(bag).logits, highest.classifier(bag).amax(1))


@pytest.mark.parametrize("kind", [GatedAttention, MeanPooling, MaxPooling])
def test_padding_counts_for_nothing_and_an_empty_bag_is_refused(kind):
    module, bag = kind(6), torch.randn(1, 3, 6)
    padded, mask = torch.cat([bag, torch.randn(1, 4, 6) * 1e3], 1), torch.arange(7)[None] < 3
    torch.testing.assert_close(module(padded, mask).logits, module(bag).logits)
    with pytest.raises(ValueError, match="no instances"):
        module(padded, mask & False)


def attend(w, branch, token, sources, head_width):
    query = w[f"{branch}.query.weight"] @ token
    keys, values = np.split(sources @ w[f"{branch}.key_value.weight"].T, 2, axis=1)
    heads = [slice(at, at + head_width) for at in range(0, len(query), head_width)]
    mixed = [softmax(keys[:, h] @ query[h] / math.sqrt(head_width)) @ values[:, h] for h in heads]
    return w[f"{branch}.output.weight"] @ np.concatenate(mixed) + w[f"{branch}.output.bias"]


@pytest.mark.parametrize(
    ("shape", "fraction", "side", "high_heads"),
    [
        ((4, 4), 0.5, 2, 2),
        ((5, 3), 0.3, 2, 1),
        ((4, 4), 0, 2, 0),
        ((4, 7), 1, 3, 4),
        ((3, 3), 0.5, 1, 0),
    ],
)
def test_hilo(shape, fraction, side, high_heads):
    module, maps = HiLo(12, 4, fraction, side), torch.randn(2, *shape, 12)
    w, result = weights_of(module), module(maps).detach()
    assert len(w.get("high.query.weight", [])) == 3 * high_heads
    for image, actual in zip(maps.numpy(), result, strict=True):
        image = np.pad(image, ((0, -shape[0] % side), (0, -shape[1] % side), (0, 0)))
        windows = {
            (r // side, c // side): image[r : r + side, c : c + side].reshape(-1, 12)
            for r, c in itertools.product(*(range(0, n, side) for n in shape))
        }
        means = np.array([window.mean(0) for window in windows.values()])
        for r, c in np.ndindex(shape):
            sources = {"high": windows[r // side, c // side], "low": means}
            parts = [
                attend(w, b, image[r, c], s, 3) for b, s in sources.items() if getattr(module, b)
            ]
            np.testing.assert_allclose(actual[r, c], np.concatenate(parts), atol=1e-5)


def test_the_papers_sweep_gives_nine_different_splits():
    high = [HiLo(16, 16, tenths / 10).high.query.out_features for tenths in range(1, 10)]
    assert high == [1, 3, 4, 6, 8, 9, 11, 12, 14]


@pytest.mark.parametrize(("slices", "span"), [(9, 4), (5, 5), (2, 5), (1, 3)])
def test_window_lstm(slices, span):
    module, scan = WindowLSTM(6, 3, span), torch.randn(slices, 6)
    w, expected = weights_of(module.lstm), []
    for start in range(max(slices - span + 1, 1)):
        hidden = cell = np.zeros(3)
        for x in scan[start : start + span].numpy():
            total = w["weight_ih_l0"] @ x + w["weight_hh_l0"] @ hidden
            i, f, candidate, o = np.split(total + w["bias_ih_l0"] + w["bias_hh_l0"], 4)
            cell = expit(i) * np.tanh(candidate) + expit(f) * cell
            hidden = expit(o) * np.tanh(cell)
        expected.append(hidden)
    np.testing.assert_allclose(module(scan).detach(), expected, atol=1e-6)


def test_a_slice_gets_the_mean_of_its_windows():
    assert spread_windows(torch.tensor([3.0, 6, 12]), 5).tolist() == [3, 4.5, 7, 9, 12]


@pytest.mark.parametrize("pooling", ["attention", "mean", "max", "transformer"])
@pytest.mark.parametrize("hilo", [False, True])
@pytest.mark.parametrize("lstm", [False, True])
def test_bags_of_any_size_batch_together(pooling, hilo, lstm):
    head = attention_head(8, 2, pooling=pooling, hilo=hilo, lstm=lstm, heads=4)
    bags = [torch.randn(length, 3, 3, 8) for length in (7, 1, 3)]
    together, alone = head(torch.cat(bags), [7, 1, 3]), [head(bag) for bag in bags]
    torch.testing.assert_close(together.bag_logits, torch.cat([s.bag_logits for s in alone]))
    torch.testing.assert_close(together.slice_logits, torch.cat([s.slice_logits for s in alone]))
