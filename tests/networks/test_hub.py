"""Trunks on Hugging Face, from a cache that the test lays out itself."""

import json
import shutil

import pytest
import timm
import torch
from safetensors.torch import save_file

import ctmil
from ctmil.config.settings import Trunk
from ctmil.networks import Encoder, hub
from tests.tiny import TINY

NAME = "hf-hub:lab/ct"
ARGUMENTS = {"channels": [8, 16, 24, 40]}


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub, "hf_hub_download", offline)
    repository = tmp_path / "hub" / "models--lab--ct"
    for folder in ("refs", "snapshots/1"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text("1")
    return repository / "snapshots" / "1"


def publish(snapshot, channels=1, **changes):
    stock = timm.create_model("test_resnet", in_chans=channels, **ARGUMENTS).eval()
    shown = {"input_size": [channels, 64, 64], "mean": [0.2] * channels, "std": [0.4] * channels}
    config = {"architecture": "test_resnet", "model_args": ARGUMENTS, "pretrained_cfg": shown}
    (snapshot / "config.json").write_text(json.dumps(config | changes))
    save_file(stock.state_dict(), snapshot / "model.safetensors")
    return stock


@pytest.mark.parametrize("channels", [1, 3])
def test_it_gives_the_published_networks_features(channels, snapshot):
    stock, images = publish(snapshot, channels), torch.randint(256, (2, 1, 64, 64)).byte()
    expected = stock.forward_features(((images / 255 - 0.2) / 0.4).repeat(1, channels, 1, 1))
    found = Encoder(Trunk(name=NAME), 1, 64)(images).permute(0, 3, 1, 2)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_saved_model_opens_without_the_hub(snapshot, phantoms, tmp_path):
    publish(snapshot)
    changes = TINY | {"trunk.name": NAME, "trunk.weights": "pretrained", "validation.test_fold": 0}
    run = ctmil.train(phantoms.scans, phantoms.scan_labels, out=tmp_path / "run", set=changes)
    shutil.rmtree(tmp_path / "hub")
    row = run.scans.dropna(subset="probability").iloc[0]
    found = ctmil.load(run.out).predict(phantoms.scans / row["scan"]).finding()
    assert found.probability == pytest.approx(row["probability"], abs=1e-4)
    with pytest.raises(ctmil.InputError, match="could not be fetched"):
        Encoder(Trunk(name=NAME))


def test_other_kinds_of_model_and_arguments_that_name_files_are_refused(snapshot):
    (snapshot / "config.json").write_text('{"architectures": ["Dinov2Model"]}')
    with pytest.raises(ctmil.InputError, match="not a timm model"):
        Encoder(Trunk(name=NAME))
    with pytest.raises(ValueError, match="may not name a file"):
        hub.Blueprint(
            architecture="test_resnet", arguments={"checkpoint_path": "x"}, mean=[0], deviation=[1]
        )
