import os

import pytest

import ctmil
from ctmil.scans.phantoms import write_cohort
from tests.tiny import TINY


def pytest_configure():
    """The workers fill the cores, so each gets one thread. Tests of threads ask for more."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CTMIL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("phantoms"), scans=18, slices=6, size=64)


@pytest.fixture(scope="session")
def tiny_run(phantoms, tmp_path_factory):
    out = tmp_path_factory.mktemp("tiny") / "run"
    return ctmil.train(phantoms.scans, phantoms.scan_labels, out=out, label="lesion", set=TINY)
