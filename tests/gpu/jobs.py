"""Runs every preset and command on the pretend GPU, and writes down how each of them ended."""

import json
import sys
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import ctmil
from ctmil.workflows import adapt, demo
from tests.tiny import TINY, write_squares, write_table
from tests.workflows.surviving import checkpoint_every_step, shorten_pretraining, watching_steps

BRIEF = TINY | {
    "validation": {"folds": 2, "test_fold": 0, "members": 1},
    "training": {"epochs": 1, "steps_per_epoch": 2},
}
PCRL = {"pretraining": {"steps": 2, "batch_patches": 4, "queue_size": 8, "second_pass": True}}
TRAININGS = {
    "auto": ("auto", {}),
    "auto-fine-tuned": ("auto", {"trunk.frozen": False}),
    "quick": ("quick", {}),
    "transformer": ("quick", {"network.pooling": "transformer"}),
    "hlfsrnn": ("hlfsrnn", {"network.width": 16}),
    "patch-mil": ("patch-mil", PCRL),
}


def write_cohort(root, seed=0):
    """It has three classes with slice labels for some scans, and a second target with blanks."""
    kinds, rows = [0, 1, 2] * 6, []
    for number, name in enumerate(write_squares(root / "scans", kinds, slices=3, seed=seed)):
        kind = ["normal", "bright", "dark"][kinds[number]]
        rows.append((name, None, kind, None if number == 17 else int(kind != "normal")))
        rows += [
            (name, str(n), kind if n == 1 else "normal", None) for n in range(3) if number < 12
        ]
    columns = zip(("scan", "slice", "kind", "ill"), zip(*rows, strict=True), strict=True)
    return root / "scans", write_table(root / "labels.csv", **dict(columns))


def call(command, root, name, **options):
    inputs = (root / "scans", root / "labels.csv")
    return command(*inputs, out=root / name, label=["kind", "ill"], **options)


def train(name, root):
    """The saved model must also give on the CPU what it gives on the GPU."""
    preset, changes = TRAININGS[name]
    call(ctmil.train, root, name, preset=preset, set=BRIEF | changes)
    gpu, cpu = (
        ctmil.load(root / name, set={"hardware": {"device": where, "precision": "float32"}})
        .predict(root / "scans" / "001")
        .findings
        for where in ("auto", "cpu")
    )
    for target, finding in cpu.items():
        np.testing.assert_allclose(gpu[target].probability, finding.probability, atol=1e-4)
        np.testing.assert_allclose(gpu[target].slice_scores, finding.slice_scores, atol=1e-3)


def interrupt():
    raise KeyboardInterrupt


def resume(root):
    options = {"preset": "hlfsrnn", "set": BRIEF | TRAININGS["hlfsrnn"][1]}
    with pytest.MonkeyPatch.context() as patch:
        checkpoint_every_step(patch)
        with watching_steps(interrupt, after=1), pytest.raises(KeyboardInterrupt):
            call(ctmil.train, root, "resumed", **options)
    for expected in (1, 0):
        with watching_steps() as steps:
            call(ctmil.train, root, "resumed", **options)
        assert len(steps) == expected


def own_trunk(root):
    trunk, changes = torch.nn.Conv2d(3, 8, 16, 16), BRIEF | {"trunk.frozen": False}
    call(ctmil.train, root, "own", trunk=trunk, preset="quick", set=changes)
    ctmil.load(root / "own", trunk=trunk).predict(root / "scans" / "001")


def embeddings(root):
    rng = np.random.default_rng(0)
    arrays = {f"{number:03}": rng.normal(size=(3, 8)) for number in range(18)}
    ctmil.train(arrays, root / "labels.csv", out=root / "embedded", label="kind", set=BRIEF)
    ctmil.predict(root / "embedded", arrays, out=root / "embedded-predicted")


def traffic(root):
    """Returns the uploads and waits that each further step of the default's two networks costs."""
    from tests.gpu.pretend import counts

    def run(spotter_steps, steps_per_epoch):
        counts.clear()
        training = {"epochs": 1, "spotter_steps": spotter_steps, "steps_per_epoch": steps_per_epoch}
        changes = BRIEF | {"training": training | {"slices_per_step": 1}}
        options = {"out": root / f"traffic-{spotter_steps}-{steps_per_epoch}", "set": changes}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CTMIL_CACHE", str(root / f"cache-{spotter_steps}-{steps_per_epoch}"))
            ctmil.train(root / "scans", root / "labels.csv", label="kind", **options)
        return np.array([counts["upload"], counts["wait"]])

    least = run(15, 2)
    return {"spotter": list((run(30, 2) - least) / 15), "detector": list((run(15, 8) - least) / 6)}


JOBS = {name: partial(train, name) for name in TRAININGS} | {
    "traffic": traffic,
    "resume": resume,
    "own-trunk": own_trunk,
    "embeddings": embeddings,
    "predict": lambda root: ctmil.predict(
        root / "auto", root / "scans" / "001", out=root / "predicted", maps="png", report=True
    ),
    "evaluate": lambda root: call(partial(ctmil.evaluate, root / "quick"), root, "evaluated"),
    "adapt": lambda root: ctmil.adapt(
        root / "auto", *write_cohort(root / "local", seed=1), out=root / "adapted"
    ),
    "compare": lambda root: call(
        ctmil.compare, root, "compared", sweep="network.pooling=mean,max", seeds=1, set=BRIEF
    ),
    "pretrain": lambda root: ctmil.pretrain(root / "scans", out=root / "encoder", set=BRIEF | PCRL),
    "demo": lambda root: ctmil.demo(root / "demo", set=BRIEF),
    "export": lambda root: ctmil.export(root / "quick", out=root / "model.onnx"),
    "check": lambda root: call(ctmil.check, root, "checked"),
}


def prepare(root, patch):
    shorten_pretraining(patch)
    patch.setattr(demo, "_SCANS", 12)
    patch.setattr(adapt, "_STEPS", 1)
    write_cohort(root)


def main(root, names):
    from tests.gpu import pretend

    pretend.install()
    prepare(root, pytest.MonkeyPatch())
    outcomes = {}
    for name in names or JOBS:
        pretend.counts.clear()
        try:
            result, error = JOBS[name](root), ""
        except Exception:
            result, error = None, traceback.format_exc()
        outcomes[name] = {"error": error, "operations": pretend.counts.total()}
        outcomes[name] |= result if isinstance(result, dict) else {}
    stray = torch.ones(2, device=pretend.DEVICE)
    for mistake in (lambda: stray + torch.ones(2), stray.numpy):
        with pytest.raises((RuntimeError, TypeError), match="GPU"):
            mistake()
    (root / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
