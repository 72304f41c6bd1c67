import pytest

from ctmil.cohort import assemble, describe
from ctmil.errors import InputError
from ctmil.scans import Acquisition
from tests.cohort.making import broken, cohort_of, fatal, notes, plain, scan, scans


def test_a_clean_cohort(tmp_path):
    text = "scan,y,kind,site\n49,1,a,north\n7,0,b,south\n8,,c,\n"
    cohort = cohort_of(tmp_path, text, scans(["007", "008", "049"]), labels=["y", "kind"])
    assert cohort.problems == cohort.exclusions == ()
    assert all(case.slice_labels is None for case in cohort.cases)
    assert cohort.outputs == ("y", "kind=a", "kind=b", "kind=c")
    assert [(c.name, c.patient, c.fold, plain(c.labels), c.columns) for c in cohort.cases] == [
        ("007", "007", None, [0, 0, 1, 0], {"site": "south"}),
        ("008", "008", None, [None, 0, 0, 1], {"site": ""}),
        ("049", "049", None, [1, 1, 0, 0], {"site": "north"}),
    ]


def test_every_problem_is_listed_in_one_pass(tmp_path):
    text = "scan,y\na,1\na,0\ngone,1\ncut,0\nb,1\ncopy,0\nblank,\n,1\n"
    found = [*scans(["a", "b", "extra", "blank"]), scan("copy", pixels="b"), broken("cut")]
    cohort = cohort_of(tmp_path, text, found, folds=2)
    with pytest.raises(InputError) as refusal:
        cohort.raise_if_fatal()
    for part in [
        "lines 2, 3: conflicting 'y' labels for scan 'a'",
        "'gone' (line 4)",
        "'cut' cannot be read: the file is cut short",
        "'b', 'copy' are duplicates",
        "line 9: a label without a scan's name",
        "Class '1' of 'y' has 1 patient,",
    ]:
        assert part in str(refusal.value)
    assert "'extra'" in notes(cohort)
    assert "'blank'" in notes(cohort)
    assert {e.scan for e in cohort.exclusions} == {"gone", "cut", "extra", "blank", "(line 9)"}


def test_skipping_records_what_was_skipped(tmp_path):
    text = "scan,y\na,1\nb,0\ngone,1\ncut,0\n"
    cohort = cohort_of(tmp_path, text, [*scans("ab"), broken("cut")], skip=True)
    cohort.raise_if_fatal()
    assert [case.name for case in cohort.cases] == ["a", "b"]
    assert {e.scan: e.reason for e in cohort.exclusions} == {
        "gone": "it is in the table, but no scan was found",
        "cut": "the file is cut short",
    }


def test_what_has_no_label_does_not_stop_the_work(tmp_path):
    text = "scan,y\na,1\na,yes\na,\nb,0\ncut,\nExported on Monday,\n"
    cohort = cohort_of(tmp_path, text, [*scans("ab"), broken("cut"), broken("stray")])
    assert not fatal(cohort)
    assert [plain(case.labels) for case in cohort.cases] == [[1], [0]]


def test_a_name_that_fits_two_scans_cannot_be_skipped(tmp_path):
    cohort = cohort_of(tmp_path, "scan,y\n7,1\nb,0\n", scans(["07", "007", "b"]), skip=True)
    assert "'7' (line 2) fits several scans ('07', '007')" in fatal(cohort)


def test_uids_are_never_printed(tmp_path):
    text = "scan,slice,y\n1.2.840.1,1.2.840.11,1\n1.2.840.2,,0\n1.2.840.3,,0\n"
    found = [
        scan("a", 1, aliases=("1.2.840.1", "1.2.840.3"), sop_instance_uids=("1.2.840.10",)),
        scan("b", aliases=("1.2.840.3",)),
    ]
    cohort = cohort_of(tmp_path, text, found)
    assert len(fatal(cohort).splitlines()) == 3
    assert "1.2.840" not in repr((cohort.problems, cohort.exclusions))


def test_without_labels_every_readable_scan_is_a_case():
    cohort = assemble([*scans("ab"), broken("c")], None, folds=None, seed=0)
    assert [(case.name, case.labels.shape) for case in cohort.cases] == [("a", (0,)), ("b", (0,))]
    assert (cohort.targets, cohort.exclusions[0].scan) == ((), "c")
    assert "'c' cannot be read" in fatal(cohort)
    assert "No scan can be read" in fatal(assemble([broken("c")], None, folds=None, seed=0))


def test_description_by_class(tmp_path):
    def made(name, slices, maker, thickness_mm, tube_current_ma):
        how = Acquisition(maker=maker, thickness_mm=thickness_mm, tube_current_ma=tube_current_ma)
        return scan(name, slices, acquisition=how, pixel_spacing_mm=(0.5, 0.5))

    found = [made("a", 3, "GE", 1, 100), made("b", 4, None, 5, None), made("c", 5, "GE", 2, 300)]
    rows = describe(cohort_of(tmp_path, "scan,patient,y\na,p,1\nb,p,1\nc,q,0\n", found))
    assert [list(row.values()) for row in rows] == [
        [
            "all",
            "2",
            "3",
            "12",
            "2 (1 to 5)",
            "0.5",
            "GE (2), unknown (1)",
            "-",
            "200 (100 to 300)",
        ],
        ["y = 0", "1", "1", "5", "2", "0.5", "GE (1)", "-", "300"],
        ["y = 1", "1", "2", "7", "3 (1 to 5)", "0.5", "GE (1), unknown (1)", "-", "100"],
    ]
