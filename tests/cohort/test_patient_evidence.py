"""Each kind of evidence that two scans are one patient's, and what merely looks like it."""

from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from ctmil.cohort import Surveyed, assemble
from ctmil.scans import find_scans
from tests.cohort.making import cohort_of, fatal, labels_of, notes, scan, scans

PAIRS = [{f"s{n}a", f"s{n}b"} for n in range(6)]
NAMES = sorted(set().union(*PAIRS))


def together(cohort):
    """The sets of two or more scans that have one patient."""
    groups = defaultdict(set)
    for case in cohort.cases:
        groups[case.patient].add(case.name)
    return sorted((group for group in groups.values() if len(group) > 1), key=sorted)


def table(heading, cell=lambda name: f"X{name[1]}"):
    return f"scan;{heading};y\n" + "".join(f"{s};{cell(s)};{int(s[1]) % 2}\n" for s in NAMES)


@pytest.mark.parametrize(
    "heading",
    (  # noqa: SIM905
        "Patient No.|Pat ID|Pat.-Nr.|PatientNumber|patient #|Pt_ID|PID|Subject|subj_id|USUBJID|MRN"
        "|Patient ID (anonymised)|anon_patient_id|Patientennummer|N° patient|ID del paciente"
        "|Codice paziente|Patiënt|Номер пациента|患者编号|환자 번호|Patient name|Case ID"
    ).split("|"),
)
def test_a_patient_column_under_a_usual_name(tmp_path, heading):
    cohort = cohort_of(tmp_path, table(heading), scans(NAMES), labels=["y"])
    assert together(cohort) == PAIRS and cohort.patients_identified


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Patient age", lambda name: 40 + int(name[1])),
        ("pT", lambda name: int(name[1]) % 4),
        ("PT", lambda name: f"1{name[1]}.5"),
        ("case", lambda name: ("case", "control")[int(name[1]) % 2]),
        ("Patients", lambda name: ("yes", "no")[int(name[1]) % 2]),
        ("ID", lambda name: name.upper()),
    ],
)
def test_a_column_that_only_sounds_like_patients(tmp_path, heading, cell):
    cohort = cohort_of(tmp_path, table(heading, cell), scans(NAMES), labels=["y"])
    assert not together(cohort) and not fatal(cohort) and not cohort.patients_identified


def test_codes_under_an_unknown_heading_are_pointed_out(tmp_path):
    assert "--patient-column 'Who'" in labels_of(tmp_path, table("Who"), labels=["y"]).notes[0]


@pytest.mark.parametrize("heading", ["Patient name", "MRN"])
def test_names_and_record_numbers_stay_out_of_the_results(tmp_path, heading):
    cohort = cohort_of(tmp_path, table(heading), scans(NAMES), labels=["y"])
    assert {case.patient for case in cohort.cases} == {f"s{n}a" for n in range(6)}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("7", "007", True),
        ("7.0", "7", True),
        ("P7", "p-007", True),
        ("70", "7", False),
        ("1-12", "11-2", False),
        ("A+", "B+", False),
    ],
)
def test_spellings_of_a_patient(tmp_path, one, other, same):
    cohort = cohort_of(tmp_path, f"scan,patient,y\na,{one},1\nb,{other},0\n", scans("ab"))
    assert bool(together(cohort)) == same


@pytest.mark.parametrize("blank", ["", "NA", "unknown"])
def test_a_partly_blank_patient_column_stops(tmp_path, blank):
    text = table("patient", lambda name: name[1] if name.endswith("a") else blank)
    problems = fatal(cohort_of(tmp_path, text, scans(NAMES), skip=True)).splitlines()
    assert len(problems) == 1 and "'patient' is blank for 6 scans" in problems[0]


def test_harmless_blanks_in_the_patient_column(tmp_path):
    text = "scan,slice,patient,y\na,0,p,1\na,1,,0\nb,0,p,0\nunlabelled,0,,\n"
    cohort = cohort_of(tmp_path, text, scans(["a", "b", "unlabelled"]))
    assert together(cohort) == [{"a", "b"}] and not fatal(cohort)
    assert not fatal(cohort_of(tmp_path, table("patient", lambda name: ""), scans(NAMES)))


def test_a_shared_study_joins_scans_but_a_constant_one_does_not():
    shared = assemble([scan(s, study_key=s[1]) for s in NAMES], None, folds=None, seed=0)
    assert together(shared) == PAIRS and "unless it shares" in shared.patient_caveat
    assert not together(assemble([scan(s, study_key="k") for s in NAMES], None, folds=None, seed=0))


def test_headers_join_what_the_table_calls_two_patients(tmp_path):
    found = [scan(name, patient_key=name[1]) for name in NAMES]
    cohort = cohort_of(tmp_path, table("patient", str), found)
    assert together(cohort) == PAIRS and "the table names several patients" in notes(cohort)
    found = [scan(name, patient_key="k" if name < "s2" else None) for name in NAMES]
    assert not together(cohort_of(tmp_path, table("patient", str), found))


def test_two_hospitals_may_use_the_same_ids(tmp_path):
    found = [scan(name, patient_key=name[1]) for name in NAMES]
    text = "scan,patient,fold,y\n" + "".join(f"{s},{s},{s[2]},{int(s[1]) % 2}\n" for s in NAMES)
    assert "share a patient ID" in fatal(cohort_of(tmp_path, text, found, folds=2))
    assert not fatal(cohort_of(tmp_path, text, found, folds=2, patient_column="patient"))


def test_the_caveat_counts_the_scans_without_a_patient():
    def caveat(*keys):
        found = [scan(f"s{n}", patient_key=key) for n, key in enumerate(keys)]
        return assemble(found, None, folds=None, seed=0).patient_caveat

    assert caveat("a", "b", "c") is None
    assert "2 of the 3 scans" in caveat("a", None, None)
    assert "each scan was counted as one patient." in caveat(None, None, None)
    assert "each scan was counted as one patient." in caveat("same", "same", "same")


def laid_out(folder, paths):
    """Each path is a scan of one image. Returns the scans, and each one's path by its name."""
    for path in paths:
        (folder / path).mkdir(parents=True)
        Image.fromarray(np.zeros((16, 16), np.uint8)).save(folder / path / "1.png")
    sources = find_scans(folder)
    found = [Surveyed(source, scan(source.name).summary) for source in sources]
    return found, {s.name: s.files[0].parent.relative_to(folder).as_posix() for s in sources}


SURNAMES = ["Adler", "Baker", "Costa", "Dahl", "Evans", "Fuchs", "Greco", "Haas"]
PATIENT_LAYOUTS = {
    "years": lambda n, v: f"P{n}/{2020 + v}",
    "numbers": lambda n, v: f"{n}/{n}{v}",
    "surnames": lambda n, v: f"{SURNAMES[n - 1]}/exam{10 * n + v}",
    "within classes": lambda n, v: f"{('ill', 'well')[n % 2]}/{n}/visit{v}",
    "within batches": lambda n, v: f"batch{n % 3}/case{n}/{('arterial', 'venous')[v]}",
    "years first": lambda n, v: f"{2020 + v}/{SURNAMES[n - 1]}",
    "flat": lambda n, v: f"sub-{n:02}_ses-{v}",
    "numbered afresh": lambda n, v: f"{('ill', 'well')[n % 2]}/patient{(n + 1) // 2}/visit{v}",
}


@pytest.mark.parametrize("layout", PATIENT_LAYOUTS)
def test_folders_by_patient(tmp_path, layout):
    paths = [{PATIENT_LAYOUTS[layout](n, v) for v in (0, 1)} for n in range(1, 9)]
    found, path_of = laid_out(tmp_path, set().union(*paths))
    cohort = assemble(found, None, folds=None, seed=0)
    joined = [{path_of[name] for name in group} for group in together(cohort)]
    assert sorted(joined, key=sorted) == sorted(paths, key=sorted)
    assert cohort.patients_identified


def test_a_patient_in_two_class_folders_and_patients_with_one_scan(tmp_path):
    paths = ["ill/P1/a", "ill/P2/a", "ill/P2/b", "well/P1/b", "well/P3/a", "well/P4/a", "well/P4/b"]
    found, _ = laid_out(tmp_path, paths)
    assert [len(group) for group in together(assemble(found, None, folds=None, seed=0))] == [2] * 3


OTHER_LAYOUTS = {
    "classes": lambda n: f"{('ill', 'well')[n % 2]}/s{n}",
    "classes numbered afresh": lambda n: f"{('a', 'b', 'c')[n % 3]}/{n // 3}",
    "sites": lambda n: f"{('Oslo', 'Bern', 'Rome', 'Graz', 'Lyon')[n % 5]}/s{n}",
    "small sites": lambda n: f"site{n % 10}/s{n}",
    "small batches": lambda n: f"Batch {n // 2}/s{n}",
    "years": lambda n: f"{2010 + n % 10}/s{n}",
    "splits": lambda n: f"{('train', 'test')[n % 2]}/{('ill', 'well')[n // 10]}/s{n}",
    "one stray folder": lambda n: f"late/s{n}" if n < 3 else f"s{n}",
}


@pytest.mark.parametrize("layout", OTHER_LAYOUTS)
def test_other_folders_are_not_patients(tmp_path, layout):
    found, _ = laid_out(tmp_path, map(OTHER_LAYOUTS[layout], range(20)))
    cohort = assemble(found, None, folds=5, seed=0)
    assert not together(cohort) and not fatal(cohort) and not cohort.patients_identified


@pytest.mark.parametrize("heading", ["dx", "site", "patient"])
def test_the_table_shows_that_small_folders_are_not_patients(tmp_path, heading):
    found, path_of = laid_out(tmp_path / "scans", [f"{SURNAMES[n // 2]}/s{n}" for n in range(16)])
    cells = {s: s if heading == "patient" else path.split("/")[0] for s, path in path_of.items()}
    text = f"scan,{heading},y\n" + "".join(f"{s},{cells[s]},{len(s) % 2}\n" for s in cells)
    cohort = cohort_of(tmp_path, text, found, labels=["dx" if heading == "dx" else "y"])
    assert not together(cohort)
