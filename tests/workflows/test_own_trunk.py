"""A module of the user's own as the trunk."""

import copy
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import ctmil
from ctmil.config.settings import Trunk
from ctmil.networks import Encoder
from ctmil.workflows import train as train_module
from tests.pages import follow
from tests.tiny import TINY, write_squares, write_table
from tests.workflows.surviving import shorten_pretraining

FAST = TINY | {"validation.folds": 2, "validation.members": 1}


class Net(nn.Module):
    def __init__(self, finish=lambda maps: maps, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 16, 16), nn.BatchNorm2d(8), nn.Dropout())
        self.finish = finish

    def forward(self, images):
        return self.finish(self.layers(images))


def brightest(maps):
    return maps.view(len(maps), 8, -1).amax(dim=2)


def darkest(maps):
    return maps.amin(dim=(2, 3))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, kinds = tmp_path_factory.mktemp("squares"), [0, 1] * 12
    names = write_squares(root / "scans", kinds, slices=2)
    return root / "scans", write_table(root / "labels.csv", scan=names, y=kinds)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("own") / "run"
    return ctmil.train(*data, out=out, trunk=Net(brightest), set=FAST | {"training.epochs": 10})


@pytest.mark.parametrize(
    "finish", [brightest, torch.relu, lambda maps: [maps, maps[..., ::2, ::2]]]
)
def test_the_features_are_the_modules_own(finish):
    net, images = Net(finish), torch.randint(256, (2, 1, 64, 64), dtype=torch.uint8)
    maps = Encoder(Trunk(), 1, 64, net)(images).permute(0, 3, 1, 2)
    expected = net.eval()(images.expand(-1, 3, -1, -1) / 255)
    expected = expected[-1] if isinstance(expected, list) else expected
    torch.testing.assert_close(maps.squeeze(), expected)


@pytest.mark.parametrize(
    ("trunk", "message"),
    [
        ("resnet18", "takes a torch.nn.Module, not a str"),
        (nn.Conv2d(5, 8, 3), r"failed on images of shape \[2, 3, 64, 64\]"),
        (Net(lambda maps: {"out": maps}), "returned dict"),
        (Net(lambda maps: maps.flatten(2)), r"returned \[2, 8, 16\]"),
        (Net(lambda maps: maps.permute(0, 2, 3, 1)), r"returned \[2, 4, 4, 8\]"),
        (Net(lambda maps: maps / 0), "NaN or infinity"),
        (Net(lambda maps: maps - maps.mean(dim=0)), "two answers"),
        (Net(threading.Lock()), "cannot be copied"),
    ],
)
def test_a_broken_contract_is_refused(trunk, message):
    with pytest.raises(ctmil.InputError, match=message):
        Encoder(Trunk(), 3, 64, trunk)


def test_a_vector_trunk_learns_and_the_run_says_what_was_done(run):
    assert run.metrics["targets"]["y"]["scan"]["pooled"]["auroc"]["value"] > 0.9
    assert run.slices["peak_row"].isna().all()
    page = run.report.read_text()
    assert "a custom backbone (Net), and the slices were pooled by gated attention" in page


def test_loading_takes_the_code_from_the_user_and_the_weights_from_the_run(run, data, tmp_path):
    scans, labels = data
    expected = ctmil.load(run.out, trunk=Net(brightest)).predict(scans / "001").probabilities["y"]
    other_weights = Net(brightest, seed=1)
    for result in (
        ctmil.predict(run.out, scans, out=tmp_path / "p", trunk=other_weights),
        ctmil.evaluate(run.out, scans, labels, out=tmp_path / "e", trunk=other_weights),
    ):
        assert result.scans["probability"][1] == expected
    for trunk, message in [
        (None, "pass that module again as trunk="),
        (Net(darkest), "gives other features"),
        (nn.Conv2d(1, 8, 64), "weights do not fit"),
    ]:
        with pytest.raises(ctmil.InputError, match=message):
            ctmil.load(run.out, trunk=trunk)


def test_a_rerun_is_read_back_and_other_code_is_not_mixed_in(run, data, tmp_path, monkeypatch):
    config = run.out / "config.toml"
    with pytest.raises(ctmil.InputError, match="pass that module as trunk="):
        ctmil.train(*data, out=run.out, config=config)
    with pytest.raises(ctmil.InputError, match="holds other work"):
        ctmil.train(*data, out=run.out, config=config, trunk=Net(darkest))
    options = {"config": config, "seeds": 1, "sweep": "training.epochs=10,1"}
    compare = partial(ctmil.compare, *data, out=tmp_path / "c", **options)
    compare(trunk=Net(darkest))
    (other,) = tmp_path.glob("c/runs/01-*/*/scans.csv")
    assert other.read_text() != (run.out / "scans.csv").read_text(), "cached features were shared"
    with pytest.raises(ctmil.InputError, match="holds other work"):
        compare(trunk=Net(brightest))
    monkeypatch.setattr(train_module, "cross_validate", lambda *_: pytest.fail("trained again"))
    again = ctmil.train(*data, out=run.out, config=config, trunk=Net(brightest))
    assert again.scans.equals(run.scans)


def test_fine_tuning_changes_a_copy_which_can_be_exported(data, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    net, changes = Net(), FAST | {"trunk.frozen": False, "validation.test_fold": 0}
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(ctmil.InputError, match="cannot be fine-tuned"):
        ctmil.train(*data, out=tmp_path / "run", trunk=Net(torch.detach), set=changes)
    ctmil.train(*data, out=tmp_path / "run", trunk=net, set=changes)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert net.training and all(p.requires_grad and p.grad is None for p in net.parameters())

    model = ctmil.load(tmp_path / "run", trunk=net, set={"hardware.precision": "float32"})
    assert not model.encoders[0].trunk.module.layers[0].weight.equal(net.layers[0].weight)
    ctmil.export(tmp_path / "run", out=tmp_path / "model.onnx", trunk=net)
    scan = ctmil.read_scan(data[0] / "001")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (scores,) = session.run(["slice_scores"], {"images": model.recipe().prepare(scan).images})
    np.testing.assert_allclose(scores[:, 0], model.predict(scan).slice_scores["y"], atol=1e-3)


def test_the_manuals_example_runs(phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").symlink_to(phantoms.scans)
    (tmp_path / "labels.csv").symlink_to(phantoms.scan_labels)
    monkeypatch.setattr(ctmil, "train", partial(ctmil.train, set=FAST))
    follow("extending.md", "Your own trunk", changes=FAST)
    assert (tmp_path / "own-run" / "report.html").is_file()


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 4, 4), nn.Conv2d(4, 8, 2, 2)

    def forward(self, images):
        return [fine := self.first(images).relu(), self.second(fine)]


def test_a_module_is_pretrained_and_a_run_starts_from_the_result(data, tmp_path, monkeypatch):
    shorten_pretraining(monkeypatch)
    write_squares(tmp_path / "unlabelled", [0, 1], seed=1)
    net, brief = Pyramid(), {"pretraining": {"steps": 2, "batch_patches": 4, "queue_size": 8}}
    encoder = ctmil.pretrain(
        tmp_path / "unlabelled", out=tmp_path / "e", trunk=net, set=FAST | brief
    )
    changes = FAST | {"trunk.weights": str(encoder.out), "validation.test_fold": 0}
    with pytest.raises(ctmil.InputError, match="pass that module as trunk="):
        ctmil.train(*data, out=tmp_path / "run", set=changes)
    ctmil.train(*data, out=tmp_path / "run", trunk=Pyramid(), set=changes)
    used = ctmil.load(tmp_path / "run", trunk=Pyramid()).encoders[0].trunk.module.first.weight
    assert not used.equal(net.first.weight)
    torch.testing.assert_close(used, net.first.weight, atol=0.05, rtol=0)
