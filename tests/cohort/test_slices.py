import pytest

from tests.cohort.making import broken, cohort_of, fatal, plain, scan, scans

UIDS = [
    scan("a", 2, sop_instance_uids=("ID_a1", "ID_a0")),
    scan("b", 2, sop_instance_uids=("ID_b0", "ID_b1")),
]


def by_scan(cohort):
    cohort.raise_if_fatal()
    return {
        case.name: (
            plain(case.labels)[0],
            None if case.slice_labels is None else plain(case.slice_labels[:, 0]),
        )
        for case in cohort.cases
    }


def test_scan_labels_follow_from_slices(tmp_path):
    text = "scan,slice,y\na,1,1\nb,0,0\nb,1,0\nc,0,0\nc,1,\nd,,1\ne,0,0\ne,,0\n"
    assert by_scan(cohort_of(tmp_path, text, scans("abcde", 2))) == {
        "a": (1, [None, 1]),
        "b": (0, [0, 0]),
        "c": (None, [0, None]),
        "d": (1, None),
        "e": (0, [0, None]),
    }


def test_image_stacks_go_by_the_numbers_in_file_names(tmp_path):
    text = "scan,slice,y\na,10.jpg,1\na,02,0\na,5.0,0\n"
    cohort = cohort_of(tmp_path, text, [scan("a", slice_numbers=(2, 5, 10))])
    assert by_scan(cohort) == {"a": (1, [0, 0, 1])}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("scan,slice,y\na,ID_a0,1\na,0,0\nb,ID_b0,0\n", {}),
        ("SOPInstanceUID,y\nID_a0,1\nID_a1,0\nID_b0.dcm,0\n", {}),
        ("image,y\nID_a0,1\nID_a1,0\nID_b0,0\n", {"slice_column": "image"}),
        ("scan,slice,sop_instance_uid,y\na,7,ID_a0,1\na,0,,0\nb,,ID_b0,0\n", {}),
        (
            "ID,Label\nID_a0_any,1\nID_a0_epidural,0\nID_a1_any,0\nID_b0_any,0\nID_a0_any,1\n",
            {"labels": ["any"]},
        ),
    ],
)
def test_slices_named_by_uid(tmp_path, text, options):
    cohort = cohort_of(tmp_path, text, UIDS, **options)
    assert by_scan(cohort) == {"a": (1, [0, 1]), "b": (None, [0, None])}


def test_faults_in_the_long_table(tmp_path):
    text = "ID,Label\nID_a0_any,1\nID_a0_any,0\nID_z0_any,0\nID_c0_any,0\n"
    message = fatal(cohort_of(tmp_path, text, [*UIDS, broken("c", ["ID_c0.dcm"])]))
    assert "lines 2, 3: conflicting" in message
    assert "line 4: no scan holds the slice" in message
    assert "'c' cannot be read" in message
    assert "ID_" not in message


def test_frames_of_one_file_need_numbers(tmp_path):
    found = [scan(name, 2, sop_instance_uids=(name * 2,) * 2) for name in "ab"]
    text = "sop_instance_uid,slice,y\naa,1,1\naa,0,0\nbb,,0\n"
    assert by_scan(cohort_of(tmp_path, text, found)) == {"a": (1, [0, 1]), "b": (0, None)}


@pytest.mark.parametrize(
    ("rows", "first", "message"),
    [
        ("a,1,0\na,2,1", 0, "no slice 2: its 2 slices are numbered 0 to 1. If the table counts"),
        ("a,0,0\na,1,1", 1, "If the table counts from 0"),
        ("a,-1,0\na,1,1", 0, "no slice -1"),
        ("a,#REF!,1\na,1,0", 0, "no such slice"),
        ("a,0.5,0\na,1,1", 0, "no such slice"),
        ("a,0,0\na,0,1", 0, "lines 2, 3: conflicting"),
        ("a,,0\na,0,1", 0, "conflicts with those of its slices"),
        ("a,,1\na,0,0\na,1,0", 0, "conflicts with those of its slices"),
    ],
)
def test_slice_faults(tmp_path, rows, first, message):
    cohort = cohort_of(tmp_path, f"scan,slice,y\n{rows}\n", [scan("a", 2, first=first)], skip=True)
    assert message in fatal(cohort)


def test_counting_from_one_is_doubted_even_when_it_fits(tmp_path):
    text = "scan,slice,y\na,1,0\na,2,1\n"
    assert "subtract 1" in fatal(cohort_of(tmp_path, text, scans("a")))
    told = cohort_of(tmp_path, text, scans("a"), slice_numbers="index")
    assert by_scan(told) == {"a": (1, [None, 0, 1])}
    assert not cohort_of(tmp_path, "scan,slice,y\na,0,0\na,1,1\n", scans("a")).problems


def test_a_slice_table_read_as_scans_points_to_the_option(tmp_path):
    cohort = cohort_of(tmp_path, "scan,n,y\na,0,0\na,1,1\n", scans("a"), labels=["y"])
    assert "--slice-column" in fatal(cohort)


def test_a_scan_takes_the_one_finding_of_its_slices(tmp_path):
    rows = "a,0,normal\na,1,edh\nb,0,normal\nb,1,normal\nc,0,edh\nc,1,sdh\nd,0,normal\n"
    cohort = cohort_of(tmp_path, "scan,slice,y\n" + rows, scans("abcd", 2))
    assert cohort.outputs == ("y=edh", "y=normal", "y=sdh")
    unknown = [None] * 3
    assert [plain(case.labels) for case in cohort.cases] == [[1, 0, 0], [0, 1, 0], unknown, unknown]


def test_other_columns_are_summed_up_per_scan(tmp_path):
    text = "scan,slice,y,site,fracture,area\na,0,0,north,no,3\na,1,1,,yes,4\n"
    (case,) = cohort_of(tmp_path, text, scans("a"), labels=["y"]).cases
    assert case.columns == {"site": "north", "fracture": "yes", "area": ""}


def test_copies_must_agree_on_slices(tmp_path):
    text = "scan,slice,y\na,0,1\na,1,0\nb,1,1\n"
    assert "duplicates" in fatal(cohort_of(tmp_path, text, [scan("a"), scan("b", pixels="a")]))
