"""Jobs and mishaps for the tests of resuming and of ranks. torchrun starts this as a module."""

import json
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import ctmil
from ctmil.methods.pcrl import fitting
from ctmil.networks import Encoder
from ctmil.runtime.ranks import failed_first
from ctmil.training import checkpoint
from ctmil.workflows import pretrain
from tests.tiny import TINY, write_squares, write_table

SMALL = TINY | {"validation.folds": 2, "hardware.precision": "float32", "hardware.device": "cpu"}
TUNED = SMALL | {"network.width": 16, "training.learning_rate": 1e-4}
# Two ranks cannot halve five patches. So few magnify rounding, unless the weights move slowly.
PCRL = {
    "pretraining": {
        "steps": 4,
        "batch_patches": 5,
        "queue_size": 12,
        "second_pass": True,
        "learning_rate": 1e-6,
    }
}
TRAININGS = {
    # A spotter's steps are kept in the cache, so they would upset a count of steps.
    "frozen": ("auto", SMALL | {"network.spotter": False}),
    "spotter": ("auto", SMALL | {"training.spotter_steps": 4}),
    "detector": ("auto", TUNED | {"trunk.frozen": False, "training.epochs": 1}),
    "transformer": ("quick", SMALL | {"network.pooling": "transformer"}),
    "lstm": ("hlfsrnn", TUNED),
    "pcrl-in-fold": ("patch-mil", TUNED | PCRL | {"trunk.frozen": True, "validation.members": 1}),
}


def write_cohort(root):
    """Scans of 2 to 5 slices, and some of 1: fewer than there are ranks."""
    names = write_squares(root / "scans", [0, 1] * 6, slices=5)
    for number, name in enumerate(names):
        kept = [1, 0, 2, 3, 4][: 1 + number % 5]
        for index in set(range(5)) - set(kept):
            (root / "scans" / name / f"{index}.png").unlink()
    write_table(root / "labels.csv", scan=names, y=[0, 1] * 6)
    return root


def run(job, root, out, **options):
    scans, labels = root / "scans", root / "labels.csv"
    if job == "pretrain":
        return ctmil.pretrain(scans, out=out, set=SMALL | PCRL, **options)
    if job == "compare":
        sweep = "network.pooling=mean,max"
        return ctmil.compare(scans, labels, out=out, sweep=sweep, seeds=1, set=SMALL)
    if job in ("predict", "evaluate"):
        inputs = [scans] if job == "predict" else [scans, labels]
        exact = {"hardware.precision": "float32"}
        return getattr(ctmil, job)(out.parent / "lstm", *inputs, out=out, set=exact)
    preset, changes = TRAININGS[job]
    return ctmil.train(scans, labels, out=out, preset=preset, set=changes, **options)


@contextmanager
def watching_steps(mishap=None, after=None):
    """Lists the gradient of each step. The mishap comes when `after` steps have been taken."""
    gradients = []

    def watch(optimiser, *_):
        if len(gradients) == after:
            mishap()
        weights = [w for group in optimiser.param_groups for w in group["params"]]
        gradients.append(torch.cat([w.grad.flatten() for w in weights if w.grad is not None]))

    with register_optimizer_step_pre_hook(watch):
        yield gradients


def checkpoint_every_step(patch):
    patch.setattr(checkpoint, "_INTERVAL_SECONDS", 0)
    patch.setattr(checkpoint, "_WORK_PER_WRITE", 0)


def shorten_pretraining(patch):
    """Few patches in the probes, and epochs of two steps, so that a stop can fall within one."""
    patch.setattr(pretrain, "_PROBE_PATCHES", 8)
    patch.setattr(fitting, "_POINTS_ON_CURVE", 2)


def limit_memory(patch, forward, backward):
    """Encoders fail on more slices than these. Backward, some gradients are made by then."""
    stock = Encoder.forward

    def check(slices, limit):
        if slices > limit:
            raise torch.OutOfMemoryError

    def limited(self, images):
        check(len(images), forward)
        maps = stock(self, images)
        if maps.requires_grad:
            maps.register_hook(lambda gradient: check(len(gradient), backward))
        return maps

    patch.setattr(Encoder, "forward", limited)


def refusal(*arguments):
    with pytest.raises(ctmil.InputError) as caught:
        run(*arguments)
    return str(caught.value), failed_first()


def main(root, out, job, *others):
    """With one job, the second rank is killed in it. With more, it is short of memory."""
    rank, patch = int(os.environ["RANK"]), pytest.MonkeyPatch()
    shorten_pretraining(patch)
    if not others:
        checkpoint_every_step(patch)
        with watching_steps(lambda: rank and os.kill(os.getpid(), signal.SIGKILL), after=9):
            run(job, root, out / job)
    if rank:
        limit_memory(patch, forward=2, backward=1)
    for name in (job, *others):
        with watching_steps() as gradients:
            run(name, root, out / name)
        torch.save(gradients, out / f"{name}-{rank}.pt")
    if rank:
        patch.setenv("CTMIL_CACHE", str(out / "own-cache"))
    messages = [refusal("frozen", root, out / "unshared")]
    patch.setenv("CTMIL_CACHE", str(out / "new-cache"))
    if rank:
        patch.setattr("ctmil.workflows.train.keep_images", lambda *_: None)
        patch.setattr("ctmil.cohort.cases.content_hash", lambda _: "other pixels")
    messages.append(refusal("frozen", root, out / "refused"))
    (out / f"messages-{rank}.json").write_text(json.dumps(messages))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
