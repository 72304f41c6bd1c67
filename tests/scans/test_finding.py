"""Folder layouts: every scan is found once, under the name that a table would use."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.scans import find_scans, search_scans
from tests.scans import exports as ex

TRUTH = ex.make_truth(shape=(3, 8, 8))


def dicom(folder, study, patient=None, series=1, name="{}.dcm", **changes):
    patient = f"P{study}" if patient is None else patient
    slices = ex.datasets(TRUTH, study=study, series=series, PatientID=patient, **changes)
    return ex.save_all(slices, folder, name=name)


def stack(folder, name="{}.png"):
    return ex.save_images(ex.grey_volume(slices=3), folder, name)


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(ex.grey_volume(1)[0]).save(path)


def slices_by_name(path):
    found = {}
    for source in find_scans(path):
        try:
            found[source.name] = len(source.read().pixels)
        except InputError:
            found[source.name] = None
    return found


def test_formats_side_by_side_in_natural_order(tmp_path):
    dicom(tmp_path / "s10", 1)
    stack(tmp_path / "s9" / "brain")
    ex.save_nifti(TRUTH, tmp_path / "s2.nii.gz")
    ex.save_nifti(TRUTH, tmp_path / "s3" / "ct.nii")
    ex.save(ex.multiframe(ex.datasets(TRUTH, study=2)), tmp_path / "s1.dcm")
    ex.save(ex.multiframe(ex.datasets(TRUTH, study=3)), tmp_path / "s4.dcm")
    (tmp_path / "labels.csv").write_text("scan,label")
    (tmp_path / "s10" / "._1.dcm").write_text("a resource fork")
    found = slices_by_name(tmp_path)
    assert list(found.items()) == [(f"s{number}", 3) for number in (1, 2, 3, 4, 9, 10)]


def test_what_cannot_be_read_is_still_listed(tmp_path):
    dicom(tmp_path / "good", 1)
    (tmp_path / "empty").mkdir()
    (tmp_path / "noise").mkdir()
    (tmp_path / "noise" / "1.dcm").write_text("not a scan")
    (tmp_path / "packed.zip").write_text("PK")
    (tmp_path / "short.nii.gz").write_text("")
    dicom(tmp_path / "mr", 2, Modality="MR", SOPClassUID="1.2.840.10008.5.1.4.1.1.4")
    unreadable = dict.fromkeys(["empty", "noise", "packed", "short", "mr"])
    assert slices_by_name(tmp_path) == {"good": 3, **unreadable}


def test_flat_folder_is_grouped_by_header_and_named_without_it(tmp_path):
    for study, patient in ((1, "X"), (2, "X"), (3, "Y")):
        dicom(tmp_path, study, patient, name=f"ID_{{}}a{study}.dcm")
    sources = find_scans(tmp_path)
    assert slices_by_name(tmp_path) == {"ID_1a1": 3, "ID_1a2": 3, "ID_1a3": 3}
    assert {f"{ex.ROOT_UID}.3", f"{ex.ROOT_UID}.3.1", "Y"} <= set(sources[2].aliases)
    assert ex.ROOT_UID not in repr(sources)


def test_a_patient_with_one_stack_is_named_like_those_with_several(tmp_path):
    for folder in ("ill/7/8", "ill/7/9", "ill/8/10", "well/9/7", "well/11/brain"):
        stack(tmp_path / folder)
    found = {source.name: source.files[0].parent for source in find_scans(tmp_path)}
    assert {name: path.relative_to(tmp_path).as_posix() for name, path in found.items()} == {
        "7": "well/9/7",
        "8": "ill/7/8",
        "9": "ill/7/9",
        "10": "ill/8/10",
        "11": "well/11/brain",
    }


def test_nested_exports_and_a_patient_with_two_studies(tmp_path):
    for series in (1, 2):
        dicom(tmp_path / "ann" / "2020" / f"SE{series}", 1, "A", series, "IM{}")
    picture(tmp_path / "ann" / "preview.jpg")
    dicom(tmp_path / "ann" / "mri", 9, "A", Modality="MR", SOPClassUID="1.2.840.10008.5.1.4.1.1.4")
    dicom(tmp_path / "bob" / "2020" / "SE1", 2, "B")
    dicom(tmp_path / "bob" / "2021" / "SE1", 3, "B")
    assert slices_by_name(tmp_path) == {"ann": 3, "bob_2020": 3, "bob_2021": 3}
    assert "bob/2021" in find_scans(tmp_path)[2].aliases
    assert slices_by_name(tmp_path / "ann" / "2020") == {"2020": 3}


def test_no_alias_can_be_mistaken_for_another_scan(tmp_path):
    dicom(tmp_path / "001" / "1", 1, "A")
    dicom(tmp_path / "001" / "2", 2, "A")
    dicom(tmp_path / "002" / "1", 3, "B")
    sources = find_scans(tmp_path)
    assert [source.name for source in sources] == ["001_1", "001_2", "002"]
    assert "2" not in sources[1].aliases


def test_a_series_spread_over_folders_is_one_scan(tmp_path):
    slices = ex.datasets(TRUTH)
    ex.save_all(slices[:2], tmp_path / "a" / "disc1")
    ex.save_all(slices[2:], tmp_path / "a" / "disc2")
    assert slices_by_name(tmp_path) == {"a": 3}


def test_copies_and_constant_identifiers_are_not_merged(tmp_path):
    shutil.copytree(dicom(tmp_path / "copies" / "a", 1), tmp_path / "copies" / "b")
    assert slices_by_name(tmp_path / "copies") == {"a": 3, "b": 3}
    for series, name in enumerate("ab"):
        dicom(tmp_path / "anonymous" / name, 1, "anon", series, SeriesNumber=2)
    assert slices_by_name(tmp_path / "anonymous") == {"a": 3, "b": 3}


@pytest.mark.parametrize(
    ("folders", "names"),
    [
        (["all/ill/1", "all/ill/2", "all/well/3"], ["1", "2", "3"]),
        (["ill/1", "ill/2", "well/1", "well/3"], ["ill_1", "ill_2", "well_1", "well_3"]),
        (["049/brain", "049/bone", "050/brain", "masks"], ["049", "050"]),
        (["007"], ["007"]),
        (["brain"], ["root"]),
        (["brain", "bone"], ["root"]),
        (["."], ["root"]),
    ],
)
def test_folders_of_images(tmp_path, folders, names):
    for folder in folders:
        stack(tmp_path / "root" / folder)
    assert slices_by_name(tmp_path / "root") == dict.fromkeys(names, 3)


def test_loose_images_are_stacks_only_when_numbered_alike(tmp_path):
    stack(tmp_path / "flat", "049_{}.png")
    stack(tmp_path / "flat", "050_{}.png")
    assert slices_by_name(tmp_path / "flat") == {"049": 3, "050": 3}
    for name in ("ann", "bob", "100234", "731902"):
        picture(tmp_path / "single" / f"{name}.JPG")
    assert list(slices_by_name(tmp_path / "single").values()) == [1] * 4


def test_masks_beside_volumes_are_not_scans(tmp_path):
    for name in ("case1", "case1_seg", "case2", "GT-17", "case3/ct", "case3/mask", "labelsTr/1"):
        ex.save_nifti(TRUTH, tmp_path / f"{name}.nii.gz")
    assert list(slices_by_name(tmp_path)) == ["case1", "case2", "case3", "GT-17"]


def test_clashing_names_are_told_apart(tmp_path):
    ex.save_nifti(TRUTH, tmp_path / "a.nii")
    ex.save_nifti(TRUTH, tmp_path / "a.nii.gz")
    stack(tmp_path / "a")
    assert slices_by_name(tmp_path) == {"a": 3, "a.nii": 3, "a.nii.gz": 3}


def test_links_are_followed_but_not_in_circles(tmp_path):
    stack(tmp_path / "store")
    (tmp_path / "scans").mkdir()
    for name, target in (("a", "store"), ("b", "store"), ("loop", "scans")):
        (tmp_path / "scans" / name).symlink_to(tmp_path / target)
    assert slices_by_name(tmp_path / "scans") == {"a": 3, "b": 3}


def test_one_scan_from_inside_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(dicom(tmp_path / "017", 1))
    picture(tmp_path / "017" / "preview.png")
    (source,) = find_scans(".")
    assert source.name == "017"
    np.testing.assert_array_equal(source.read().pixels, TRUTH.hu)
    assert slices_by_name("2.dcm") == {"2": 1}


@pytest.mark.parametrize("name", [".", "absent"])
def test_no_scans_is_a_refusal(tmp_path, name):
    with pytest.raises(InputError, match=tmp_path.name):
        find_scans(tmp_path / name)


def test_header_identifiers_name_scans_in_folders_too(tmp_path):
    for study in (1, 2, 3):
        folder = tmp_path / f"batch{study % 2}" / f"case {study}" / "Unknown Study"
        for series in (1, 2):
            dicom(
                folder / f"CT {series}", study, f"ID-{study}", series, AccessionNumber=f"A{study}"
            )
    for study in (1, 2, 3):
        wanted = {f"ID-{study}", f"A{study}", f"{ex.ROOT_UID}.{study}"}
        (source,) = [source for source in find_scans(tmp_path) if wanted <= set(source.aliases)]
        assert len(source.files) == 6


def test_sources_know_the_folders_above_them(tmp_path):
    for name in ("ill/P1/2020", "ill/P1/2021", "top"):
        ex.save_nifti(TRUTH, tmp_path / f"{name}.nii")
    assert [source.folders for source in find_scans(tmp_path)] == [("ill", "P1")] * 2 + [()]


def test_a_named_series_makes_one_scan_of_a_patients_folders(tmp_path):
    for patient, held in (("p1", (2, 3)), ("p2", (2,)), ("p3", (3, 4)), ("p4", (3,))):
        for series in held:
            ex.save_images(ex.grey_volume(series), tmp_path / patient / f"SR_{series}")
    sources, reading = search_scans(tmp_path, "SR_2").sources, Reading(series="SR_2")
    assert [source.name for source in sources] == ["p1", "p2", "p3", "p4"]
    for source in sources[:2]:
        np.testing.assert_array_equal(source.read(reading).pixels, ex.grey_volume(2))
    for source in sources[2:]:
        with pytest.raises(InputError, match="called 'SR_2'"):
            source.read(reading)


def test_a_named_series_chooses_among_a_patients_volumes(tmp_path):
    for patient in ("p1", "p2"):
        ex.save_nifti(TRUTH, tmp_path / patient / "venous.nii")
        ex.save_nifti(ex.make_truth(5), tmp_path / patient / "arterial.nii")
    first, _ = search_scans(tmp_path, "venous").sources
    ex.assert_is(first.read(Reading(series="venous")), TRUTH)


def test_scans_that_are_only_named_like_masks_are_kept_and_masks_are_listed(tmp_path):
    mask = replace(TRUTH, hu=TRUTH.hu > 700)
    dicom(tmp_path / "north", 1)
    dicom(tmp_path / "labels", 2)
    stack(tmp_path / "Seg-A")
    for name in ("Site GT/ct", "south", "east", "ROI west"):
        ex.save_nifti(TRUTH, tmp_path / f"{name}.nii")
    for name in ("liver seg/south", "tumour_roi"):
        ex.save_nifti(mask, tmp_path / f"{name}.nii")
    ex.save_images((ex.body().hu > 0) * np.uint8(255), tmp_path / "GT", "{}.jpg")
    kept = ["east", "labels", "north", "ROI west", "Seg-A", "Site GT", "south"]
    assert slices_by_name(tmp_path) == dict.fromkeys(kept, 3)
    assert search_scans(tmp_path).skipped == [
        "Skipped tumour_roi.nii, GT, liver seg: masks, not scans."
    ]


def test_own_folders_copies_and_strays_are_skipped_and_listed(tmp_path):
    ex.zip_folder(dicom(tmp_path / "a", 1), tmp_path / "a.zip")
    dicom(tmp_path / "b", 2)
    dicom(tmp_path / ".c", 3)
    (tmp_path / "volume.vtk").write_text("another format")
    for name, mark in (("run", ".ctmil-job"), ("b/kept", ".ctmil-cache")):
        stack(tmp_path / name / "maps" / "a")
        (tmp_path / name / mark).touch()
    assert slices_by_name(tmp_path) == {"a": 3, "b": 3}
    assert sorted(search_scans(tmp_path).skipped) == [
        "Skipped .c: hidden.",
        "Skipped a.zip: already unpacked under the same name.",
        "Skipped b/kept: ctmil's cache.",
        "Skipped run: results that ctmil wrote.",
        "Skipped volume.vtk: not part of any scan.",
    ]


@pytest.mark.parametrize(
    "name",
    [
        "CT.{root}.{study}.{{}}.dcm",
        "2.25." + "73" * 18 + "{study}{{}}",
        "Quillfeather_{study}_{{}}.dcm",
    ],
)
def test_a_scan_is_not_named_after_a_file_that_identifies_it(tmp_path, name):
    for study in (1, 2):
        dicom(tmp_path, study, name=name.format(root=ex.ROOT_UID, study=study))
    for source in (sources := find_scans(tmp_path)):
        assert re.fullmatch("study-[0-9a-f]{8}", source.name)
        assert source.files[0].name.removesuffix(".dcm") in source.aliases
    assert len(sources) == 2


def test_numbered_folders_of_masks_are_skipped_and_numbered_classes_are_not(tmp_path):
    for folder in ("label_0/1", "label_0/2", "case3"):
        stack(tmp_path / folder)
    ex.save_images((ex.body().hu > 0) * np.uint8(255), tmp_path / "case3_mask")
    assert slices_by_name(tmp_path) == {"1": 3, "2": 3, "case3": 3}


def test_a_zip_of_other_things_does_not_split_a_scan(tmp_path):
    picture(tmp_path / "papers" / "referral.png")
    for name in ("p1", "p2"):
        ex.save_nifti(TRUTH, tmp_path / "scans" / name / "ct.nii")
        ex.zip_folder(tmp_path / "papers", tmp_path / "scans" / name / "papers.zip")
    assert slices_by_name(tmp_path / "scans") == {"p1": 3, "p2": 3}
