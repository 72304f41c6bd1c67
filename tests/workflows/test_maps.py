"""Maps and outlines keep their place in a flipped, tilted, non-square scan."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from ctmil.cohort import Surveyed, assemble
from ctmil.config.inputs import Reading
from ctmil.findings import CellMap
from ctmil.model.prediction import Finding, Prediction
from ctmil.preprocessing.crop import Grid
from ctmil.preprocessing.prepare import Recipe
from ctmil.scans import find_scans, summarise
from ctmil.workflows.extras import MAP_FORMATS, Extras
from ctmil.workflows.publishing.maps import file_name, write_maps
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("ignore::ctmil.scans.ScanWarning")

TRUTH = ex.make_truth(shape=(5, 60, 90), tilt_deg=18, turn_deg=6)
TRUTH.hu[:] = -1000
TRUTH.hu[:, 12:56, 20:86] = 0
LESION = np.s_[3, 20:27, 66:75]
TRUTH.hu[LESION] = 400
CENTRE_LPS = TRUTH.origin + np.array([3, 23, 70]) @ TRUTH.steps
RECIPE = Recipe(windows=["200/400"], size=64, crop=True)


@pytest.fixture
def case(tmp_path):
    stored = TRUTH.flipped(0).flipped(2).transposed((0, 2, 1))
    ex.save_all(ex.datasets(stored), tmp_path / "scans" / "007")
    (source,) = find_scans(tmp_path / "scans" / "007")
    return assemble([Surveyed(source, summarise(source.read()))], None, folds=None, seed=0).cases[0]


@pytest.fixture
def prediction(case):
    """Of a stand-in network, whose map is the brightness of what it is shown."""
    prepared = RECIPE.prepare(case.source.read())
    heat = prepared.images.reshape(5, 8, 8, 8, 8).mean(axis=(2, 4), dtype=np.float32) / 255
    weights = heat.reshape(5, -1) / heat.sum()
    finding = Finding(
        0.9, True, 0.5, np.full(5, 0.9), None, None, weights, weights.sum(axis=1), heat
    )
    return Prediction({"../a": finding}, prepared.transform, Grid(1 / 16, 1 / 8))


@pytest.mark.parametrize("kind", ["evidence", "raw-attention"])
def test_the_peak_is_on_the_lesion_in_every_format(tmp_path, case, prediction, kind):
    extras = Extras(maps=MAP_FORMATS, colours="Reds", attention=True)
    assert write_maps(tmp_path / "maps", {case: prediction}, RECIPE, Reading(), extras) == []
    folder = tmp_path / "maps" / "007" / "%2E.%2Fa" / kind

    pictures = np.stack([Image.open(folder / f"{index}.png") for index in range(5)]).astype(int)
    redness = pictures[..., 0] - pictures[..., 2]
    assert TRUTH.hu.flat[redness.argmax()] == 400

    image = nibabel.load(folder / "map.nii.gz")
    peak = np.unravel_index(image.get_fdata().argmax(), image.shape)
    assert np.linalg.norm((image.affine @ [*peak, 1])[:3] * [-1, -1, 1] - CENTRE_LPS) < 2.9

    ds = dcmread(folder / "map.dcm")
    frame, row, column = np.unravel_index(ds.pixel_array.argmax(), ds.pixel_array.shape)
    shared, own = ds.SharedFunctionalGroupsSequence[0], ds.PerFrameFunctionalGroupsSequence[frame]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    rows_mm, columns_mm = shared.PixelMeasuresSequence[0].PixelSpacing
    origin = np.array(own.PlanePositionSequence[0].ImagePositionPatient)
    assert (
        np.linalg.norm(origin + row * rows_mm * down + column * columns_mm * across - CENTRE_LPS)
        < 2.9
    )
    assert kind in ds.SeriesDescription
    assert (folder / "findings.dcm").exists() == (kind == "evidence")


def test_attention_over_whole_slices_is_flat_and_ignores_the_scores(prediction):
    weights = np.array([0.1, 0.1, 0.4, 0.2, 0.2], np.float32)
    finding = replace(prediction.finding(), weights=weights[:, None], slice_weights=weights)
    maps = CellMap.of_attention(replace(prediction, findings={"x": finding}), "x").draw()
    np.testing.assert_allclose(maps[:, [25, 40], [40, 60]].T, [weights / 0.4] * 2, rtol=1e-5)


def test_file_names_are_single_distinct_components():
    names = ["a/b", "a%2Fb", "a\\b", "..", ".", "<b>x</b>", "=1+1", "脑" * 90, "脑" * 91]
    safe = [file_name(name) for name in names]
    assert len(set(safe)) == len(names)
    assert not any(set(name) & set("/\\<>") or name[0] == "." for name in safe)
    assert max(len(name.encode()) for name in safe) < 255
