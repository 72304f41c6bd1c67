"""Interruptions, full disks and full GPUs change no number."""

import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pandas as pd
import pytest
import torch
from safetensors import SafetensorError

import ctmil
from ctmil import InputError
from ctmil.methods.pcrl.objective import PCRLObjective
from ctmil.runtime import tensors
from tests.tiny import as_arguments
from tests.workflows.surviving import (
    SMALL,
    TUNED,
    checkpoint_every_step,
    limit_memory,
    run,
    shorten_pretraining,
    watching_steps,
    write_cohort,
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("resuming"))


@pytest.fixture(scope="module")
def unbroken(root):
    """The folder of a job, and the gradients of its steps."""

    @cache
    def result(job):
        with watching_steps() as gradients, pytest.MonkeyPatch.context() as patch:
            # An encoder that another test left in the cache would spare it steps.
            patch.setenv("CTMIL_CACHE", str(root / f"cache-{job}"))
            return run(job, root, root / job).out, gradients

    return result


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """So that the steps of a run come in one order."""
    shorten_pretraining(monkeypatch)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def numbers(folder):
    found = {}
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        if path.name == "metrics.json":
            found[path.relative_to(folder)] = json.loads(path.read_text()) | {"epoch_seconds": 0}
        elif path.suffix == ".safetensors" or path.name in (
            "scans.csv",
            "slices.csv",
            "model.json",
        ):
            found[path.relative_to(folder)] = path.read_bytes()
    return found


def press_ctrl_c():
    raise KeyboardInterrupt


def interrupt(job, root, out, after):
    with watching_steps(press_ctrl_c, after), pytest.raises(KeyboardInterrupt):
        run(job, root, out)


@pytest.mark.parametrize(
    ("job", "stops"),
    [
        ("frozen", [3, 6]),
        ("transformer", [3, 6]),
        ("lstm", [2, 1, 2, 3]),
        ("pcrl-in-fold", [3, 3, 5]),
        ("pretrain", [1, 2]),
        ("compare", [5, 14]),
    ],
)
def test_no_step_is_lost_or_taken_twice(job, stops, root, unbroken, tmp_path, monkeypatch):
    whole, steps = unbroken(job)
    checkpoint_every_step(monkeypatch)
    for attempt, after in enumerate(stops):
        monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / f"cache-{attempt}"))
        interrupt(job, root, tmp_path / "out", after)
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    for expected in (len(steps) - sum(stops), 0):
        with watching_steps() as taken:
            run(job, root, tmp_path / "out")
        assert len(taken) == expected
        assert numbers(tmp_path / "out") == numbers(whole)
    assert not list((tmp_path / "out").rglob("checkpoints"))


def test_a_stop_in_a_spotter_or_after_it_changes_no_number(root, unbroken, tmp_path, monkeypatch):
    whole, _ = unbroken("spotter")
    checkpoint_every_step(monkeypatch)
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    for after in (2, 6):
        interrupt("spotter", root, tmp_path / "out", after)
    assert numbers(run("spotter", root, tmp_path / "out").out) == numbers(whole)


def test_other_hardware_resumes_a_run_and_another_release_does_not(
    root, unbroken, tmp_path, monkeypatch
):
    _, steps = unbroken("lstm")
    checkpoint_every_step(monkeypatch)
    interrupt("lstm", root, tmp_path, len(steps) - 1)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="release"):
        patch.setattr("ctmil.runtime.files.version", lambda _: "99.0")
        run("lstm", root, tmp_path)
    other = TUNED | {"hardware.chunk_slices": 1, "hardware.device": "auto"}
    with watching_steps() as taken:
        ctmil.train(root / "scans", root / "labels.csv", out=tmp_path, preset="hlfsrnn", set=other)
    assert len(taken) == 1


def test_damaged_checkpoints_and_models_are_made_again(root, unbroken, tmp_path, monkeypatch):
    whole, steps = unbroken("lstm")
    checkpoint_every_step(monkeypatch)
    interrupt("lstm", root, tmp_path, len(steps) - 1)
    for pattern, count in (("checkpoints/*", 2), ("model/weights.*", 1)):
        paths = list(tmp_path.glob(pattern))
        assert len(paths) == count
        for path in paths:
            path.write_bytes(path.read_bytes()[:-4] + b"\x01\x02\x03\x04")
        with watching_steps() as taken:
            run("lstm", root, tmp_path)
        assert len(taken) == len(steps) and numbers(tmp_path) == numbers(whole)


def test_changed_settings_scans_or_weights_are_not_mixed_in(root, unbroken, tmp_path):
    copy = shutil.copytree(root / "scans", tmp_path / "scans").parent
    shutil.copy(root / "labels.csv", copy)
    interrupt("frozen", copy, tmp_path / "out", len(unbroken("frozen")[1]) - 1)
    with pytest.raises(InputError, match="To resume that run"):
        run("frozen", copy, tmp_path / "out", seed=1)
    shutil.copy(copy / "scans/003/0.png", copy / "scans/004/0.png")
    with pytest.raises(InputError, match="To resume that run"):
        run("frozen", copy, tmp_path / "out")

    encoder = run("pretrain", root, tmp_path / "encoder", seed=1).out
    changes = SMALL | {"trunk.weights": encoder, "trunk.allow_seen_scans": True}
    options = {
        "out": tmp_path / "compared",
        "sweep": "training.epochs=1,2",
        "seeds": 1,
        "set": changes,
    }
    ctmil.compare(root / "scans", root / "labels.csv", **options)
    shutil.copy(unbroken("pretrain")[0] / "encoder.safetensors", encoder)
    with pytest.raises(InputError, match="To resume that run"):
        ctmil.compare(root / "scans", root / "labels.csv", **options)


def test_a_full_disk_is_named_and_loses_nothing(root, unbroken, tmp_path, monkeypatch):
    whole, steps = unbroken("frozen")
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    stock = tensors.save_file
    with watching_steps() as taken:
        for place, advice in (("features", "CTMIL_CACHE"), ("model", "Make room, then")):

            def save(values, path, metadata, place=place):
                if place in path.parts:
                    path.write_bytes(b"half")
                    raise SafetensorError("I/O error: No space left on device (os error 28)")
                stock(values, path, metadata)

            monkeypatch.setattr(tensors, "save_file", save)
            with pytest.raises(InputError, match=f"{place}: the disk is full.*{advice}.*resumes"):
                run("frozen", root, tmp_path / "out")
        monkeypatch.setattr(tensors, "save_file", stock)
        run("frozen", root, tmp_path / "out")
    assert len(taken) == len(steps) and numbers(tmp_path / "out") == numbers(whole)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_members_in_threads_with_one_line(root, tmp_path):
    endless = as_arguments(SMALL | {"training.epochs": 10**6})
    program = (
        "import torch; from ctmil.cli import main; from ctmil.training import checkpoint; "
        "torch.set_num_threads(2); checkpoint._INTERVAL_SECONDS = 0; main()"
    )
    arguments = ["train", root / "scans", root / "labels.csv", "--out", tmp_path, *endless]
    process = subprocess.Popen(
        [sys.executable, "-c", program, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("checkpoints/member-*"))) < 2:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        _, messages = process.communicate(timeout=20)
    finally:
        process.kill()
    assert process.returncode != 0 and "Traceback" not in messages
    assert "Stopped. Run the same command again, and it resumes." in messages.splitlines()[-2:]


def test_the_number_of_threads_changes_nothing(root, unbroken, tmp_path):
    whole, _ = unbroken("frozen")
    torch.set_num_threads(3)
    assert numbers(run("frozen", root, tmp_path).out) == numbers(whole)
    assert torch.get_num_threads() == 3


def test_two_runs_fill_one_cache_at_once(root, unbroken, tmp_path, monkeypatch):
    whole, _ = unbroken("compare")
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    # Each run prunes all that it may when it ends, while the other is still reading.
    monkeypatch.setenv("CTMIL_CACHE_GB", "0")
    with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=[1]) as pool:
        for result in pool.map(lambda name: run("compare", root, tmp_path / name), "ab"):
            assert numbers(result.out) == numbers(whole)


def test_a_full_gpu_gets_smaller_chunks_and_the_same_steps(root, unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    whole, steps = unbroken("detector")
    limit_memory(monkeypatch, forward=3, backward=2)
    with watching_steps() as taken:
        run("detector", root, tmp_path / "out")
    for ours, expected in zip(taken, steps, strict=True):
        assert (ours - expected).norm() < 1e-3 * expected.norm()
    pd.testing.assert_frame_equal(
        *(pd.read_csv(out / "scans.csv") for out in (tmp_path / "out", whole)), atol=1e-4
    )


def test_a_gpu_too_full_for_any_chunk_is_refused(root, unbroken, tmp_path, monkeypatch):
    model = ctmil.load(unbroken("lstm")[0])
    limit_memory(monkeypatch, forward=1, backward=0)
    assert model.predict(root / "scans" / "004").maps().shape == (5, 64, 64)
    with pytest.raises(InputError, match="even on one slice"):
        run("lstm", root, tmp_path / "tuned")
    limit_memory(monkeypatch, forward=0, backward=0)
    with pytest.raises(InputError, match="even on one slice"):
        model.predict(root / "scans" / "004")

    def decode(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(PCRLObjective, "decode", decode)
    with pytest.raises(InputError, match="batch_patches"):
        run("pretrain", root, tmp_path / "encoder")
