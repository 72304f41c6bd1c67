import copy

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from ctmil import InputError
from ctmil.config.settings import Trunk
from ctmil.networks import Encoder
from ctmil.networks.chunks import in_chunks
from ctmil.networks.cpu_kernels import use_cpu_kernels
from ctmil.networks.fusion import trainable
from tests.tiny import attention_head


def noise(slices, size=64):
    return torch.randint(256, (slices, 1, size, size), dtype=torch.uint8)


def with_used_norms(network):
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.weight, module.running_var):
                values.data.uniform_(0.7, 1.3)
            for values in (module.bias, module.running_mean):
                values.data.normal_(0, 0.1)
    return network.eval()


def loaded(stock, name, tmp_path, **settings):
    save_file(stock.state_dict(), tmp_path / "w.safetensors")
    return Encoder(Trunk(name=name, weights=str(tmp_path / "w.safetensors"), **settings), 1, 64)


def as_rgb(images, mean=0.449, deviation=0.226):
    return ((images / 255 - mean) / deviation).repeat(1, 3, 1, 1)


def assert_near(actual, expected):
    assert (actual - expected).norm() <= 1e-3 * expected.norm()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "name",
    [
        "resnet50",
        "mobilenetv3_large_100",
        "densenet121",
        "resnetv2_50",
        "convnext_atto",
        "repvgg_a0",
    ],
)
def test_folding_changes_nothing(name, tmp_path):
    stock, images = with_used_norms(timm.create_model(name)), noise(2)
    encoder = loaded(stock, name, tmp_path)
    reference = timm.create_model(name, features_only=True).eval()
    values = list(stock.state_dict().values())
    reference.load_state_dict(dict(zip(reference.state_dict(), values, strict=False)))
    grey = (0.5, 0.5) if name == "resnetv2_50" else ()
    assert_near(encoder(images).permute(0, 3, 1, 2), reference(as_rgb(images, *grey))[-1])
    if name in ("resnet50", "mobilenetv3_large_100"):
        assert not any(isinstance(module, nn.BatchNorm2d) for module in encoder.modules())


def test_torchvision_trunks_match_torchvision(tmp_path):
    images = noise(2)
    alexnet = torchvision.models.alexnet(num_classes=1)
    assert_near(
        loaded(alexnet.requires_grad_(False), "alexnet", tmp_path)(images).permute(0, 3, 1, 2),
        alexnet.features(as_rgb(images)),
    )
    googlenet = with_used_norms(torchvision.models.googlenet(init_weights=False))
    encoder = loaded(googlenet, "googlenet", tmp_path)
    googlenet.fc = nn.Identity()
    assert_near(encoder(images).mean(dim=(1, 2)), googlenet(as_rgb(images, 0.5, 0.5)))


@pytest.mark.parametrize(
    ("name", "size", "shape"),
    [
        ("densenet201", 64, (2, 2, 1920)),
        ("vgg19", 64, (2, 2, 512)),
        ("alexnet", 256, (7, 7, 256)),
        ("vit_tiny_patch16_224", 64, (4, 4, 192)),
        ("vit_small_patch14_dinov2", 64, (4, 4, 384)),
        ("swin_tiny_patch4_window7_224", 64, (2, 2, 768)),
    ],
)
def test_other_trunks_can_be_fine_tuned_under_hilo(name, size, shape):
    encoder = Encoder(Trunk(name=name, weights="random"), 1, size)
    head = attention_head(encoder.features, 1, width=32, hilo=True, lstm=True)
    with trainable(encoder):
        maps = encoder(noise(2, size))
        head(maps).bag_logits.sum().backward()
        stem = next(p for p in encoder.parameters() if p.dim() == 4)
        assert maps.shape[1:] == shape and stem.grad.abs().sum() > 0


def test_the_gradient_is_that_of_the_unfolded_network_in_any_chunks(tmp_path):
    stock, images = with_used_norms(timm.create_model("resnet18")), noise(7)
    head = attention_head(512, 1, width=32, hilo=True, lstm=True, window_slices=3)
    head(stock.forward_features(as_rgb(images)).permute(0, 2, 3, 1)).bag_logits.sum().backward()
    expected = [stock.layer2[0].conv1.weight.grad, head.projection.weight.grad.clone()]
    encoder = loaded(stock, "resnet18", tmp_path)
    for chunk_slices in (7, 3, 1):
        head.zero_grad()
        with trainable(encoder):
            described = in_chunks(lambda x: head.forward_features(encoder(x)), images, chunk_slices)
            head.forward_bags(described).bag_logits.sum().backward()
            inner = encoder.trunk.layer2[0].conv1.parametrizations.weight.original
            assert_near(inner.grad, expected[0])
            assert_near(head.projection.weight.grad, expected[1])


def test_what_the_backward_pass_holds_does_not_grow_with_the_scan():
    encoder = Encoder(Trunk(name="test_resnet", weights="random"), 1, 64).requires_grad_(True)

    def held(slices):
        sizes = []

        def count(tensor):
            sizes.append(tensor.nbytes * tensor.is_floating_point())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            in_chunks(encoder, noise(slices), 4)
        return sum(sizes)

    assert held(40) == held(4) > 0


@pytest.mark.parametrize(("name", "features"), [("lenet", 500), ("vgg11", 512), ("resnet18", 512)])
def test_identical_patches_are_encoded_once_with_the_same_result_and_gradient(name, features):
    encoder = Encoder(Trunk(name=name, weights="random", patch_size=32), 1, 128)
    images, seen = noise(3, 128), []
    images[:, :, 32:] = 0
    images[2] = images[0]
    plain = copy.deepcopy(encoder).requires_grad_(True)
    encoder.requires_grad_(True).trunk.register_forward_pre_hook(
        lambda _, x: seen.append(len(x[0]))
    )
    tiles = [
        s[:, r : r + 32, c : c + 32]
        for s in images
        for r in range(0, 128, 32)
        for c in range(0, 128, 32)
    ]
    expected = plain.pyramid(torch.stack(tiles) / 255)[-1].view(3, 4, 4, features)
    actual, pull = encoder(images), torch.randn(3, 4, 4, features)
    ((actual + expected) * pull).sum().backward()
    assert seen == [16]
    assert_near(actual, expected)
    assert_near(next(encoder.parameters()).grad, next(plain.parameters()).grad)


@pytest.mark.parametrize("side", [1, 2, 8])
@pytest.mark.parametrize("stride", [1, 2])
def test_cpu_kernels_replace_only_the_layers_that_they_equal(side, stride):
    layer, maps = nn.Conv2d(4, 5, 3, stride, 1), torch.randn(2, 4, side, side)
    use_cpu_kernels(network := nn.Sequential(layer))
    assert (network[0] is layer) == (stride == 2)
    torch.testing.assert_close(network(maps), layer(maps))


@pytest.mark.parametrize(("name", "offset"), [("resnet18", 0), ("vgg11", 16)])
def test_cells_are_placed_where_they_look(name, offset):
    grid = Encoder(Trunk(name=name, weights="random"), 1, 256).locate_cells()
    assert grid.step == 1 / 8 and grid.first * 256 == pytest.approx(offset, abs=4)


def test_missing_weights_are_never_a_random_start(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ImportError("a SOCKS proxy needs another package")

    with pytest.raises(InputError, match="cannot be built"):
        loaded(timm.create_model("resnet18"), "resnet34", tmp_path)
    with pytest.raises(InputError, match="cannot be built"):
        other_names = nn.ModuleDict({"backbone": timm.create_model("resnet18")})
        loaded(other_names, "resnet18", tmp_path)
    with pytest.raises(InputError, match="resnet18"):
        Encoder(Trunk(name="resnet-18"))
    monkeypatch.setattr("ctmil.networks.trunks.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    with pytest.raises(InputError, match=r"trunk\.weights=FILE"):
        Encoder(Trunk(name="resnet18"))


def test_cached_weights_need_no_network(tmp_path, monkeypatch):
    stock, folder = timm.create_model("resnet18"), tmp_path / "models--timm--resnet18.a1_in1k"
    for part in ("refs", "snapshots/abc"):
        (folder / part).mkdir(parents=True)
    (folder / "refs" / "main").write_text("abc")
    save_file(stock.state_dict(), folder / "snapshots" / "abc" / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("used the network"))
    images = noise(1)
    actual = Encoder(Trunk(name="resnet18.a1_in1k"), 1, 64)(images).permute(0, 3, 1, 2)
    assert_near(actual, stock.eval().forward_features(as_rgb(images)))
