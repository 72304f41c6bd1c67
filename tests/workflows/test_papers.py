"""`pretrain`, `compare`, and what the papers' parts are for."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

import ctmil
from ctmil import InputError
from ctmil.config.inputs import Target
from ctmil.methods.attention.network import AttentionMIL
from ctmil.runtime.device import Runtime
from ctmil.tasks import Tasks, task_for
from ctmil.workflows import compare
from tests.tiny import TINY, attention_head, write_squares, write_table

SHORT = TINY | {"pretraining.steps": 3, "pretraining.batch_patches": 8}


@pytest.fixture(scope="module")
def encoder(phantoms, tmp_path_factory):
    return ctmil.pretrain(phantoms.scans, out=tmp_path_factory.mktemp("encoder"), set=SHORT).out


def test_scans_that_an_encoder_saw_are_not_silently_scored(encoder, phantoms, tmp_path):
    options = {"out": tmp_path, "preset": "patch-mil"}
    for weights in (encoder, encoder / "encoder.safetensors"):
        changes = TINY | {"trunk.weights": weights, "trunk.frozen": True}
        with pytest.raises(InputError, match="18 scans"):
            ctmil.train(phantoms.scans, phantoms.scan_labels, set=changes, **options)
    changes["trunk.allow_seen_scans"] = True
    result = ctmil.train(phantoms.scans, phantoms.scan_labels, set=changes, **options)
    assert "not from held-out" in str(result.summary())
    saved = ctmil.load(result.out).members[0][0].encoder.state_dict()
    for name, weight in load_file(encoder / "encoder.safetensors").items():
        assert weight.equal(saved[name].cpu())


def test_pretraining_leaves_out_what_a_table_marks(phantoms, tmp_path):
    result = ctmil.pretrain(
        phantoms.scans, out=tmp_path, exclude=phantoms.slice_labels, label="lesion", set=SHORT
    )
    marked = pd.read_csv(phantoms.slice_labels)["lesion"]
    assert (result.metrics["slices"], result.metrics["slices_left_out"]) == (
        (marked == 0).sum(),
        marked.sum(),
    )
    assert np.asarray(Image.open(tmp_path / "patches.png")).std() > 10
    assert "contrast" in (tmp_path / "losses.svg").read_text()


def test_pcrl_learns(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "scan").mkdir()
    for index in range(256):
        tones = Image.fromarray(rng.integers(256, size=(6, 6), dtype=np.uint8))
        tones.resize((64, 64)).save(tmp_path / "scan" / f"{index}.png")
    changes = TINY | {
        "trunk.name": "lenet",
        "pretraining": {
            "steps": 300,
            "batch_patches": 16,
            "optimiser": "adam",
            "learning_rate": 1e-3,
            "queue_size": 128,
            "encoder_momentum": 0.999,
        },
    }
    figures = ctmil.pretrain(tmp_path / "scan", out=tmp_path / "out", set=changes).metrics
    before, after = figures["before"], figures["after"]
    assert after["reconstruction_error"] < before["reconstruction_error"] / 2
    assert after["projected_retrieval"] > 1.5 * before["projected_retrieval"]


def test_compare_pairs_recipes_on_the_same_folds_and_resumes(phantoms, tmp_path, monkeypatch):
    options = {"out": tmp_path, "sweep": "network.pooling=mean,max", "seeds": 2, "set": TINY}
    table = ctmil.compare(phantoms.scans, phantoms.scan_labels, **options).table
    runs = [pd.read_csv(path) for path in sorted(tmp_path.glob("runs/*/*/scans.csv"))]
    aurocs = np.reshape([roc_auc_score(run["label"], run["probability"]) for run in runs], (2, 2))
    assert all(run["fold"].equals(runs[0]["fold"]) for run in runs)
    assert not runs[0]["probability"].equals(runs[1]["probability"])
    assert table["auroc"].tolist() == pytest.approx(aurocs.mean(axis=1))
    assert table["auroc_difference"][1] == pytest.approx(np.diff(aurocs.mean(axis=1))[0])
    assert f"{table['auroc'][1]:.3f}" in (tmp_path / "comparison.md").read_text()
    assert "pooling=max" in (tmp_path / "roc-1-scan.svg").read_text()
    monkeypatch.setattr(compare, "run_experiment", lambda *_: pytest.fail("trained again"))
    assert ctmil.compare(phantoms.scans, phantoms.scan_labels, **options).table.equals(table)


def test_the_patch_grid_runs_all_seven(encoder, tmp_path):
    names = write_squares(tmp_path / "scans", [0, 1] * 4, slices=2)
    labels = write_table(tmp_path / "t.csv", scan=names, y=[0, 1] * 4)
    changes = SHORT | {"training.epochs": 1, "validation.folds": 2, "training.learning_rate": 1e-3}
    ctmil.compare(
        tmp_path / "scans",
        labels,
        out=tmp_path / "out",
        grid="patch-mil",
        encoder=encoder,
        seeds=1,
        set=changes,
    )
    runs = [pd.read_csv(path) for path in (tmp_path / "out").glob("runs/*/*/scans.csv")]
    assert len({tuple(run["probability"]) for run in runs}) == 7


def test_only_the_lstm_sees_slice_order(tmp_path):
    rng, labels = np.random.default_rng(0), [0, 1] * 20
    for number, adjacent in enumerate(labels):
        pixels = rng.normal(100, 5, (9, 32, 32)).astype(np.uint8)
        start = rng.integers(2, 5)
        pixels[start + np.array([0, 1, 2] if adjacent else [-2, 1, 4]), 8:24, 8:24] += 100
        (tmp_path / "scans" / str(number)).mkdir(parents=True)
        for index, image in enumerate(pixels):
            Image.fromarray(image).save(tmp_path / "scans" / str(number) / f"{index}.png")
    table = write_table(tmp_path / "t.csv", scan=range(40), y=labels)
    changes = TINY | {"trunk.frozen": True, "training.epochs": 12, "training.learning_rate": 3e-3}
    changes |= {"network": {"width": 16, "lstm_width": 16, "hilo": False}, "validation.members": 1}
    aurocs = ctmil.compare(
        tmp_path / "scans",
        table,
        out=tmp_path / "out",
        preset="hlfsrnn",
        sweep="network.lstm=false,true",
        seeds=1,
        set=changes,
    ).table["auroc"]
    assert aurocs[0] < 0.7 and aurocs[1] >= 0.9


def test_grad_cam_is_the_gradient_weighted_map():
    torch.manual_seed(0)
    head = attention_head(8, instance="slice", pooling="mean")
    maps = torch.randn(3, 4, 4, 8)
    tasks = Tasks([task_for(Target(column="y", classes=("0", "1")), slice(0, 1), False, None)])
    runtime = Runtime(torch.device("cpu"), torch.float32)
    output = AttentionMIL(head, (), locates=True)(maps, None, tasks, runtime)
    # Under mean pooling every position's gradient is the classifier's weight, up to a factor.
    expected = (maps @ head.pooling.classifier.weight[0]).relu().detach()
    np.testing.assert_allclose(
        output.heat[..., 0].detach(), expected / expected.amax((1, 2), True), atol=1e-5
    )
