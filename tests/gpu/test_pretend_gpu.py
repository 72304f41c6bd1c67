"""Most users run on a GPU. One subprocess runs all the jobs on a device that stands in for it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.jobs import JOBS


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    root = tmp_path_factory.mktemp("gpu")
    command = [sys.executable, "-m", "tests.gpu.jobs", root]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((root / "outcomes.json").read_text())


@pytest.mark.parametrize("job", JOBS)
def test_it_runs_on_a_gpu(job, outcomes):
    assert not outcomes[job]["error"], outcomes[job]["error"]
    assert (outcomes[job]["operations"] > 0) == (job not in ("check", "export"))


@pytest.mark.parametrize("network", ["spotter", "detector"])
def test_a_step_uploads_little_and_does_not_wait_for_the_gpu(network, outcomes):
    uploads, waits = outcomes["traffic"][network]
    assert 0 < uploads <= 4
    assert waits < 0.2
