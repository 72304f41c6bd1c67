"""Where there is a real GPU, it runs the same jobs as the pretend one."""

import pytest
import torch

from tests.gpu.jobs import JOBS, prepare

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Otherwise cuDNN rounds float32 to 10 bits, and the jobs compare it with the CPU's.
        patch.setattr(torch.backends.cudnn, "allow_tf32", False)
        prepare(root := tmp_path_factory.mktemp("cuda"), patch)
        yield root


@pytest.mark.parametrize("job", [job for job in JOBS if job != "traffic"])
def test_it_runs_on_cuda(job, root):
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    JOBS[job](root)
    after = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    assert after > before or job in ("check", "export")
