from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from pydicom.sr.codedict import codes

from ctmil.cohort import Surveyed, assemble
from ctmil.config.inputs import Table, Target
from ctmil.errors import InputError
from ctmil.outlines import OutlineReader
from ctmil.scans import find_scans, summarise
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("ignore")

TRUTH = ex.make_truth(shape=(5, 60, 90), turn_deg=6)
LESION = np.zeros(TRUTH.hu.shape, bool)
LESION[3, 20:27, 66:75] = True
OTHER = np.zeros_like(LESION)
OTHER[1, 5:9, 10:30] = True
TARGETS = [
    Target(column="bleed", classes=("0", "1")),
    Target(column="kind", classes=("normal", "cyst", "solid mass")),
]
EMPTY_TAGS = ("PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber")


def stored(values):
    """The DICOM files hold the scan upside down, mirrored and transposed."""
    return replace(TRUTH, hu=values.astype("i2")).flipped(0).flipped(2).transposed((0, 2, 1))


@pytest.fixture
def reader(tmp_path):
    slices = ex.datasets(stored(TRUTH.hu), **dict.fromkeys(EMPTY_TAGS, ""))
    ex.save_all(slices, tmp_path / "scans" / "007")
    (source,) = find_scans(tmp_path / "scans" / "007")
    cohort = assemble([Surveyed(source, summarise(source.read()))], None, folds=None, seed=0)
    return OutlineReader(cohort.cases, TARGETS, table=Table(slice_numbers="index"))


def volume_of(outlines, reader, output=None):
    return np.stack([outlines.mask(reader.cases[0], index, output) for index in range(5)])


def save(mask, path, crop=(0, 0, 0)):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.fromarray(mask.any(axis=0) * np.uint8(255)).convert("RGBA").save(path)
        return
    part = mask[crop[0] :, crop[1] :, crop[2] :].astype("i2")
    truth = replace(TRUTH, hu=part, origin=TRUTH.origin + crop @ TRUTH.steps)
    nifti = path if path.suffix == ".gz" else path.with_suffix(".nii")
    ex.save_nifti(truth.flipped(1).transposed((2, 0, 1)), nifti)
    if nifti != path:
        SimpleITK.WriteImage(SimpleITK.ReadImage(nifti), path)
        nifti.unlink()


@pytest.mark.parametrize(
    "name", ["007_3.png", "7/03.png", "007_mask.nii.gz", "7.seg.nrrd", "007.mha", "007/any.nii.gz"]
)
def test_every_kind_of_mask_lands_on_the_lesion(tmp_path, reader, name):
    save(LESION, tmp_path / "masks" / name)
    outlines = reader.lesions(tmp_path / "masks", None)
    assert outlines.slices(reader.cases[0]) == [3] and not outlines.remarks
    np.testing.assert_array_equal(volume_of(outlines, reader, "bleed"), LESION)


def test_a_cropped_volume_is_placed_by_its_position(tmp_path, reader):
    save(LESION, tmp_path / "masks" / "007.nrrd", crop=(2, 11, 40))
    outlines = reader.lesions(tmp_path / "masks", None)
    np.testing.assert_array_equal(volume_of(outlines, reader), LESION)


@pytest.mark.parametrize(
    "change", [{"origin": TRUTH.origin + np.array([0, 0, 1.4])}, {"steps": TRUTH.steps * [2, 2, 1]}]
)
def test_a_volume_on_another_grid_is_refused(tmp_path, reader, change):
    (tmp_path / "masks").mkdir()
    mask = replace(TRUTH, hu=OTHER[:3, :20, :40].astype("i2"), **change)
    ex.save_nifti(mask, tmp_path / "masks" / "007.nii.gz")
    with pytest.raises(InputError, match="the scan's own grid"):
        reader.lesions(tmp_path / "masks", None)


@pytest.mark.parametrize(
    "names",
    [
        ("Bleed/007_3.png", "solid_mass/007/1.png"),
        ("007/bleed.nii.gz", "kind=solid mass/007.nii.gz"),
    ],
)
def test_a_folder_or_file_named_after_a_finding_outlines_only_that(tmp_path, reader, names):
    for mask, name in zip((LESION, OTHER), names, strict=True):
        save(mask, tmp_path / "masks" / name)
    outlines = reader.lesions(tmp_path / "masks", None)
    np.testing.assert_array_equal(volume_of(outlines, reader, "bleed"), LESION)
    np.testing.assert_array_equal(volume_of(outlines, reader, "kind=solid mass"), OTHER)
    assert outlines.slices(reader.cases[0], "kind=cyst") == []


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_dicom_segmentation_finds_its_scan_and_names_its_findings(tmp_path, reader, kind):
    sources = [pydicom.dcmread(path) for path in (tmp_path / "scans" / "007").iterdir()]
    sources.sort(key=lambda source: source.InstanceNumber)
    segments = [
        highdicom.seg.SegmentDescription(n, label, codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
        for n, label in [(1, "Bleed"), (2, "cyst")]
    ]
    values = stored(LESION + 2 * OTHER).hu.astype("u1")
    uids = highdicom.UID(), 9, highdicom.UID(), 1
    (tmp_path / "masks").mkdir()
    made = highdicom.seg.Segmentation(sources, values, kind, segments, *uids, "a", "b", "c", "d")
    made.save_as(tmp_path / "masks" / "export.dcm")
    outlines = reader.lesions(tmp_path / "masks", None)
    np.testing.assert_array_equal(volume_of(outlines, reader, "bleed"), LESION)
    np.testing.assert_array_equal(volume_of(outlines, reader, "kind=cyst"), OTHER)


def test_scans_given_as_masks_are_refused(tmp_path, reader):
    with pytest.raises(InputError, match="not a segmentation"):
        reader.lesions(tmp_path / "scans", None)


def test_a_mask_of_another_size_is_refused(tmp_path, reader):
    save(LESION.transpose(0, 2, 1), tmp_path / "masks" / "007_1.png")
    with pytest.raises(InputError, match="the scan's own grid"):
        reader.lesions(tmp_path / "masks", None)


def test_a_table_of_boxes_may_name_findings_and_hold_blanks(tmp_path, reader):
    rows = ["7;3;20;66;26;74;", "7;4;;;;;", "8;1;0;0;5;5;", "7;1;5;10;8;29;Cyst", "7;0;1;1;3;3;rib"]
    path = tmp_path / "boxes.csv"
    path.write_text("\n".join(["Scan;Slice;Top;Left;Bottom;Right;Target", *rows]))
    outlines = reader.lesions(None, path)
    np.testing.assert_array_equal(volume_of(outlines, reader, "bleed"), LESION)
    np.testing.assert_array_equal(volume_of(outlines, reader, "kind=cyst"), LESION | OTHER)
    assert "'8'" in outlines.remarks[0] and "'rib'" in outlines.remarks[1]


@pytest.mark.parametrize(
    "row, message",
    [
        ("7,5,1,1,2,2", "line 2: scan '007' has no slice 5"),
        ("7,1,9,1,2,2", "line 2: .* is not a box"),
        ("7,1,1,1,2,200", "not a box"),
        ("7,1,1,,2,2", "not a box"),
        ("7,1,0.1,0.2,0.4,0.5", "not a box"),
        ("8,1,1,1,2,2", "no outline names one of the scans"),
    ],
)
def test_a_bad_box_is_refused(tmp_path, reader, row, message):
    (tmp_path / "boxes.csv").write_text(f"scan,slice,top,left,bottom,right\n{row}\n")
    with pytest.raises(InputError, match=message):
        reader.lesions(None, tmp_path / "boxes.csv")


def test_xml_boxes_are_in_the_pixels_of_the_dicom_file(tmp_path, reader):
    (frame, top, left), (_, bottom, right) = np.argwhere(stored(LESION).hu)[[0, -1]]
    corners = f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
    text = f"<annotation><object><name>A</name><bndbox>{corners}</bndbox></object></annotation>"
    (folder := tmp_path / "Annotation" / "A0007").mkdir(parents=True)
    for series in (1, 2):
        (folder / f"{ex.ROOT_UID}.1.{series}.{frame + 1}.xml").write_text(text)
    outlines = reader.lesions(None, folder.parent)
    np.testing.assert_array_equal(volume_of(outlines, reader), LESION)
    assert "1 XML file" in outlines.remarks[0]


def test_the_organs_in_a_scans_folder_are_joined(tmp_path, reader):
    save(LESION, tmp_path / "organs" / "007" / "lung_left.nii.gz")
    save(OTHER, tmp_path / "organs" / "007" / "lung_right.nii.gz")
    outlines = reader.organs(tmp_path / "organs")
    np.testing.assert_array_equal(volume_of(outlines, reader), LESION | OTHER)
