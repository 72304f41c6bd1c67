from ctmil.cohort import assemble
from tests.cohort.making import cohort_of, fatal, notes, scan, scans


def patients(cohort):
    return [case.patient for case in cohort.cases]


def unlabelled(found):
    return assemble(found, None, folds=None, seed=0)


def test_header_patients_are_named_after_their_first_scan():
    found = [scan("s10", patient_key="k1"), scan("s9", patient_key="k1"), *scans("xy")]
    assert patients(unlabelled(found)) == ["s9", "s9", "x", "y"]


def test_links_are_followed_through_a_scan_that_is_left_out(tmp_path):
    found = [
        scan("a", patient_key="k1"),
        scan("link", patient_key="k1", pixels="b"),
        scan("b", patient_key="k2"),
        scan("c", patient_key="k2"),
        scan("d", patient_key="k3"),
    ]
    cohort = cohort_of(tmp_path, "scan,y\na,1\nb,0\nc,0\nd,1\n", found)
    assert (patients(cohort), fatal(cohort)) == (["a", "a", "a", "d"], "")


def test_a_scan_has_one_patient(tmp_path):
    text = "scan,slice,patient,y\na,0,p,1\na,1,q,0\n"
    assert "several patients" in fatal(cohort_of(tmp_path, text, scans("a")))


def test_a_constant_id_is_not_one_patient():
    cohort = unlabelled([scan(name, patient_key="secret") for name in "abcd"])
    assert patients(cohort) == list("abcd")
    assert "anonymiser" in notes(cohort)
    assert "secret" not in notes(cohort)


def test_a_constant_id_on_most_scans_leaves_the_real_ones_alone():
    found = [scan(f"s{n}", patient_key="constant") for n in range(10)]
    found += [scan(name, patient_key="real") for name in "ab"]
    assert patients(unlabelled(found)) == [*(f"s{n}" for n in range(10)), "a", "a"]


def test_a_patient_with_many_scans_stays_whole():
    found = [scan(f"s{n}", patient_key="k") for n in range(10)] + scans("abcdefghijk")
    cohort = unlabelled(found)
    assert set(patients(cohort)[:10]) == {"s0"}
    assert "count as one patient" in notes(cohort)
