import numpy as np
import pytest
from scipy import ndimage

from ctmil.cohort import assemble
from ctmil.scans import find_scans
from ctmil.scans.likeness import near_copies, signature
from ctmil.scans.phantoms import make_phantom
from tests.cohort.making import cohort_of, fatal, scan
from tests.tiny import DATA


def volume(seed, anatomy="head"):
    return make_phantom(anatomy, slices=8, size=64, seed=seed).scan.pixels.astype(np.float32)


def blurred(pixels):
    return ndimage.gaussian_filter(pixels, (0, 0.8, 0.8))


RECONSTRUCTIONS = {
    "noise": lambda pixels: pixels + np.random.default_rng(0).normal(0, 20, pixels.shape),
    "soft kernel": blurred,
    "sharp kernel": lambda pixels: 2 * pixels - blurred(pixels),
    "thick slices": lambda pixels: (pixels[::2] + pixels[1::2]) / 2,
    "shorter": lambda pixels: pixels[1:],
    "larger matrix": lambda pixels: pixels.repeat(2, axis=1).repeat(2, axis=2),
    "stored values": lambda pixels: pixels + 1024,
}


@pytest.fixture(scope="module", params=["head", "chest"])
def people(request):
    return request.param, [signature(volume(seed, request.param)) for seed in range(40)]


@pytest.mark.parametrize("kind", RECONSTRUCTIONS)
@pytest.mark.parametrize("count", [3, 40])
def test_only_the_reconstructions_are_found(people, kind, count):
    anatomy, signatures = people
    copies = [signature(RECONSTRUCTIONS[kind](volume(seed, anatomy))) for seed in (0, 2)]
    assert near_copies([*signatures[:count], *copies]) == [(0, count), (2, count + 1)]


def test_blank_scans_are_like_nothing():
    assert near_copies([signature(np.zeros((2, 16, 16))) for _ in range(3)]) == []


@pytest.mark.parametrize("count", [6, 20])
def test_a_cohort_drawn_from_one_template_is_not_one_patient(count):
    rng, template = np.random.default_rng(0), volume(0)
    noisy = [template + rng.normal(0, 5, template.shape) for _ in range(count)]
    found = [scan(f"s{n}", likeness=signature(pixels)) for n, pixels in enumerate(noisy)]
    assert len({case.patient for case in assemble(found, None, folds=None, seed=0).cases}) == count


def test_reconstructions_may_not_lie_in_two_folds(tmp_path):
    volumes = {"a": volume(0), "b": blurred(volume(0)), "c": volume(1), "d": volume(2)}
    found = [scan(name, likeness=signature(pixels)) for name, pixels in volumes.items()]
    text = "scan,fold,y\na,0,1\nb,1,1\nc,0,0\nd,1,0\n"
    assert "nearly identical pixels" in fatal(cohort_of(tmp_path, text, found, folds=2))


@pytest.mark.skipif(not (DATA / "phe-sich").is_dir(), reason="needs the phe-sich data")
def test_real_heads_are_told_apart():
    volumes = [source.read().pixels for source in find_scans(DATA / "phe-sich/scans")[:12]]
    signatures = [*map(signature, volumes), signature(volumes[3][::2])]
    assert near_copies(signatures) == [(3, 12)]
