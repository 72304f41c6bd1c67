import platform
import subprocess
import sys

import pytest

# A process of its own, whose peak no other test has raised.
KEEP_A_LITTLE_OF_EACH_SCAN = """
import resource, sys, torch
from pathlib import Path
from ctmil.preprocessing.crop import CropTransform, Span
from ctmil.runtime.memory import keep_freed_memory
from ctmil.runtime.executor import side_by_side
from ctmil.training.store import Stored

keep_freed_memory()
torch.set_num_threads(2)
whole = CropTransform(Span(0, 1, 1), Span(0, 1, 1))
scan = Stored.write(Path(sys.argv[1]), torch.ones(30, 8, 8, 768).bfloat16(), whole)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
side_by_side(lambda n: [scan.read().float()[..., :8].bfloat16() for _ in range(n)], [400, 400])
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc that strands memory")
def test_memory_does_not_grow_with_the_cohort(tmp_path):
    command = [sys.executable, "-c", KEEP_A_LITTLE_OF_EACH_SCAN, tmp_path / "scan"]
    gigabytes = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(gigabytes) < 1.5
