import pytest

import ctmil
from ctmil.scans.phantoms import write_cohort
from tests.tiny import TINY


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
