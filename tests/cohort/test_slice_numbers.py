"""The scans here have five slices, and their instance numbers run from the head to the feet."""

import pytest

from ctmil.cohort import place_slices
from ctmil.errors import InputError
from tests.cohort.making import cohort_of, fatal, plain, scan

DOWN, UP = (5, 4, 3, 2, 1), (1, 2, 3, 4, 5)


def dicom(name, instances=DOWN, files=DOWN):
    uids = tuple(f"1.2.3.{ord(name)}.{index}" for index in range(5))
    return scan(name, 5, instance_numbers=instances, file_numbers=files, sop_instance_uids=uids)


def marked(tmp_path, cells, found=None, heading="slice", **options):
    """The first cell is the positive slice. Returns its index, or the problem."""
    rows = [f"{name},{cell},{int(cell == cells[0])}\n" for name in "ab" for cell in cells]
    found = found or [dicom("a"), dicom("b")]
    text = f"scan,{heading},y\n{''.join(rows)}"
    cohort = cohort_of(tmp_path, text, found, slice_column=heading, **options)
    return fatal(cohort) or plain(cohort.cases[0].slice_labels[:, 0]).index(1)


@pytest.mark.parametrize(
    ("cells", "options", "index"),
    [
        ([2, 1, 3, 4, 5], {}, 3),
        ([2, 0, 1, 3, 4], {}, 2),
        ([2, 5], {}, 3),
        ([2, 0], {}, 2),
        ([2, 3], {"heading": "InstanceNumber"}, 3),
        ([2, 3], {"slice_numbers": "instance"}, 3),
        ([2, 3], {"slice_numbers": "index"}, 2),
        ([2, 3], {"found": [dicom(name, files=UP) for name in "ab"], "slice_numbers": "file"}, 1),
        (["IM0002.dcm", "IM0003.dcm"], {"found": [dicom(name, files=UP) for name in "ab"]}, 1),
        ([2, 3], {"found": [dicom(name, (0, 1, 2, 3, 4), None) for name in "ab"]}, 2),
        ([12, 13], {"found": [dicom(name, (11, 12, 13, 14, 15)) for name in "ab"]}, 1),
        ([2, 3], {"found": [scan(name, 5, first=1) for name in "ab"]}, 1),
        ([2, 3], {"found": [scan(name, 5, first=1) for name in "ab"], "slice_numbers": "index"}, 2),
    ],
)
def test_numbers_with_one_meaning(tmp_path, cells, options, index):
    assert marked(tmp_path, cells, **options) == index


@pytest.mark.parametrize(
    ("cells", "found"),
    [
        ([2, 3], None),
        ([2, 3], [dicom(name, UP, UP) for name in "ab"]),
        ([2, 1, 3, 4, 5], [dicom(name, files=UP) for name in "ab"]),
        ([2, 3], [dicom("a", files=None), dicom("b", (11, 12, 13, 14, 15), None)]),
        ([2, 3], [dicom(name, (11, 12, 13, 14, 15), None) for name in "ab"]),
        ([2, 3], [dicom("a"), scan("b", 5)]),
    ],
)
def test_numbers_with_two_meanings_are_one_problem(tmp_path, cells, found):
    problem = marked(tmp_path, cells, found)
    assert "--slice-numbers" in problem and "instance number" in problem and "\n" not in problem


def test_a_zero_for_no_slice_does_not_make_the_numbers_indices(tmp_path):
    cohort = cohort_of(tmp_path, "scan,slice,y\na,2,1\nb,0,0\n", [dicom("a"), dicom("b")])
    assert "--slice-numbers instance" in fatal(cohort)


def test_a_volume_has_no_instance_numbers(tmp_path):
    found = [scan("a", 5), scan("b", 5)]
    assert "no instance numbers" in marked(tmp_path, [2, 3], found, slice_numbers="instance")


def test_uids_settle_the_slices_of_ctmils_own_table(tmp_path):
    text = "scan,slice,sop_instance_uid,y\na,2,1.2.3.97.2,1\na,3,1.2.3.97.3,0\n"
    (case,) = cohort_of(tmp_path, text, [dicom("a")]).cases
    assert plain(case.slice_labels[:, 0]) == [None, None, 1, 0, None]


def test_outlines_are_placed_by_the_same_rules():
    cells, summaries = {"a": ["2", "9", "1.2.3.97.0"]}, {"a": dicom("a").summary}
    assert place_slices(cells, summaries, "instance", "masks") == {"a": {"2": 3, "1.2.3.97.0": 0}}
    with pytest.raises(InputError, match=r"^masks: .*--slice-numbers"):
        place_slices({"a": ["2"]}, summaries, None, "masks")
