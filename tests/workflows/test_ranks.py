"""Two ranks on the loopback interface, against one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from tests.workflows.surviving import run, shorten_pretraining, watching_steps, write_cohort

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

JOBS = ["lstm", "frozen", "detector", "pcrl-in-fold", "pretrain", "compare", "predict", "evaluate"]


def torchrun(root, out, *jobs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    program = ["-m", "tests.workflows.surviving", root, out, *jobs]
    own = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CTMIL_CACHE": str(root / "cache")}
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *program],
        cwd=Path(__file__).parents[2],
        env=os.environ | own,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = write_cohort(tmp_path_factory.mktemp("ranks"))
    one, two, gradients = root / "one", root / "two", {}
    killed = torchrun(root, two, "lstm")
    resumed = torchrun(root, two, *JOBS)
    assert resumed.returncode == 0, resumed.stderr
    for job in JOBS:
        with pytest.MonkeyPatch.context() as patch, watching_steps() as gradients[job]:
            shorten_pretraining(patch)
            run(job, root, one / job)
    return SimpleNamespace(one=one, two=two, gradients=gradients, killed=killed, resumed=resumed)


def steps_of(runs, job, rank):
    return torch.load(runs.two / f"{job}-{rank}.pt")


@pytest.mark.parametrize("job", [job for job in JOBS if job != "pretrain"])
def test_the_tables_are_those_of_one_rank(job, runs):
    tables = [path.relative_to(runs.one) for path in (runs.one / job).rglob("s*s.csv")]
    assert len(tables) >= 2
    for table in tables:
        one, two = (pd.read_csv(folder / table) for folder in (runs.one, runs.two))
        columns = one.columns.difference(["peak_row", "peak_column"])
        pd.testing.assert_frame_equal(one[columns], two[columns], atol=1e-3)


def test_the_losses_of_pcrl_are_those_of_one_rank(runs):
    one, two = runs.one / "pretrain", runs.two / "pretrain"
    histories = (json.loads((run / "metrics.json").read_text())["history"] for run in (one, two))
    torch.testing.assert_close(*histories, rtol=1e-4, atol=0)


@pytest.mark.parametrize("job", ["lstm", "detector", "pretrain"])
def test_both_ranks_take_the_steps_of_one_rank(job, runs):
    second = steps_of(runs, job, 1)
    # The first rank also teaches the spotters, whose gradients are of another length.
    first, single = (
        [gradient for gradient in steps if len(gradient) == len(second[0])]
        for steps in (steps_of(runs, job, 0), runs.gradients[job])
    )
    assert first and all(map(torch.equal, first, second, strict=True))
    for ours, alone in zip(first, single[-len(first) :], strict=True):
        assert (ours - alone).norm() < 0.02 * alone.norm()


def test_members_on_a_frozen_trunk_are_dealt_out(runs):
    first, second = (len(steps_of(runs, "frozen", rank)) for rank in (0, 1))
    assert first and second and first + second == len(runs.gradients["frozen"])


def test_a_killed_rank_ends_the_job_which_then_resumes(runs):
    assert runs.killed.returncode != 0 and "SIGKILL" in runs.killed.stderr
    assert len(runs.gradients["lstm"]) - len(steps_of(runs, "lstm", 1)) in (9, 10)


def test_one_rank_speaks(runs):
    assert runs.resumed.stderr.count("Plan (hlfsrnn)") == 1


def test_a_refusal_reaches_every_rank_and_one_prints_it(runs):
    by_rank = [json.loads((runs.two / f"messages-{rank}.json").read_text()) for rank in (0, 1)]
    for cause, *ranks in zip(["CTMIL_CACHE", "changed during this run"], *by_rank, strict=True):
        assert all(cause in message for message, _ in ranks)
        assert sorted(prints for _, prints in ranks) == [False, True]
