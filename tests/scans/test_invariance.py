"""Any storage order, orientation and encoding of one volume reads back the same."""

from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pytest
from pydicom import uid

from ctmil.scans import Scan, content_hash, find_scans, read_scan
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("error::ctmil.scans.ScanWarning")


def random_truth(rng):
    shape = (rng.integers(1, 10), rng.integers(9, 30), rng.integers(9, 30))
    return ex.make_truth(rng, shape, rng.uniform(-25, 25), rng.uniform(-25, 25))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("syntax", ex.SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_dicom(tmp_path, syntax, seed):
    rng = np.random.default_rng([seed, ex.SYNTAXES.index(syntax)])
    truth = random_truth(rng)
    stored, signed = truth.scrambled(rng), bool(seed % 2)
    rescales = [(1, -1024), (0.5, -1100), (1, -32768), (-1, 2000)] + [(1, 0)] * signed
    options = [
        ex.datasets(stored, signed=signed, slope=slope, intercept=intercept)
        for slope, intercept in rescales
        if not (signed and intercept == -32768)
    ]
    slices = [options[rng.integers(len(options))][i] for i in rng.permutation(len(truth.hu))]
    for ds, number in zip(slices, rng.permutation(len(slices)), strict=True):
        ds.InstanceNumber = int(number)
    if seed % 4 >= 2:
        ex.save(ex.multiframe(slices), tmp_path / "all", syntax, fragments=1 + seed // 4)
    else:
        bare = seed >= 4 and syntax in ex.PLAIN[:2]
        ex.save_all(slices, tmp_path, syntax, "I{}", bare=bare, fragments=1 + seed // 4)
    scan = read_scan(tmp_path)
    ex.assert_is(scan, truth)
    assert scan.pixels.dtype == np.int16
    assert scan.pixels.flags.c_contiguous


@pytest.mark.parametrize("seed", range(48))
def test_nifti(tmp_path, seed):
    rng = np.random.default_rng(seed)
    truth = random_truth(rng)
    kind = [nibabel.Nifti1Image, nibabel.Nifti2Image][seed % 2]
    image = ex.nifti_image(truth.scrambled(rng, keep_slices=False), np.float64, kind)
    voxels, slope, intercept = np.asarray(image.dataobj), *[(1, 0), (0.5, -1024)][seed // 2 % 2]
    header = image.header.as_byteswapped(rng.choice(["<", ">"]))
    image = kind((voxels - intercept) / slope, image.affine, header)
    image.set_data_dtype(rng.choice(["i2", "i4", "f4", "f8"]))
    image.header.set_slope_inter(slope, intercept)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"a comment"))
    image.to_filename(tmp_path / rng.choice(["ct.nii", "ct.nii.gz"]))
    scan = read_scan(tmp_path)
    ex.assert_is(scan, truth)
    assert scan.pixels.dtype == np.int16


def test_the_hash_follows_the_volume_and_not_the_format(tmp_path):
    truth = ex.make_truth()
    same = [
        read_scan(ex.save_all(ex.datasets(truth.flipped(2)), tmp_path / "a", uid.RLELossless)),
        read_scan(ex.save_nifti(truth.transposed((2, 0, 1)), tmp_path / "b.nii", np.float32)),
        read_scan(ex.save_images((truth.hu + 1024).astype("u2"), tmp_path / "c"), offset=-1024),
        Scan(truth.hu.astype(np.float64), hounsfield=True),
    ]
    changed = truth.hu.copy()
    changed[-1, -1, -1] += 1
    different = [Scan(changed, True), Scan(truth.hu.reshape(6, 24, 20), True), same[0]]
    assert len(set(map(content_hash, same))) == 1
    assert len(set(map(content_hash, different))) == 3


def test_threads_read_the_same(tmp_path):
    truth = ex.make_truth(shape=(16, 20, 24))
    (source,) = find_scans(ex.save_all(ex.datasets(truth), tmp_path, uid.JPEGLosslessSV1))
    with ThreadPoolExecutor(4) as pool:
        for scan in pool.map(lambda _: source.read(), range(8)):
            ex.assert_is(scan, truth)
