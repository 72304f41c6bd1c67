"""Which value is the finding, what the target is called, and which values are no class."""

import pytest

from ctmil.cohort import read_labels, words
from ctmil.config.inputs import Target
from ctmil.config.loading import load_settings, to_toml
from ctmil.errors import InputError
from ctmil.workflows.options import settings_from
from tests.cohort.making import labels_of, plain, write

TABLE = "scan,No_Bleed,epidural,kind\na,0,1,u\nb,1,0,v\nc,0,,w\n"
INVERTED = Target(column="No_Bleed", classes=("1", "0"), name="Bleed")
UPRIGHT = Target(column="bleed", classes=("0", "1"))


def read(folder, text, targets=None, **options):
    """Reads with the options that the commands take."""
    return read_labels(write(folder, text), settings_from(options).table, targets=targets)


def outputs(labels):
    return [output for target in labels.targets for output in target.outputs]


@pytest.mark.parametrize(
    "options",
    [
        {"positive": {"No_Bleed": 0}, "rename": {"No_Bleed": "ich", "kind": "k"}},
        {"positive": "no bleed=false", "rename": ["No_Bleed=ich", "kind = k"]},
        {"positive": ["No_Bleed=0", "1"], "set": ['table.rename={No_Bleed="ich", kind="k"}']},
    ],
)
def test_positive_and_rename_apply_by_column(tmp_path, options):
    labels = read(tmp_path, TABLE, label=["No_Bleed", "epidural", "kind"], **options)
    assert outputs(labels) == ["ich", "epidural", "k=u", "k=v", "k=w"]
    assert plain(labels.values[:, :2]) == [[1, 1], [0, 0], [1, None]]


@pytest.mark.parametrize(
    ("column", "cells", "positive", "name"),
    [
        ("No_Hemorrhage", "01", 0, "Hemorrhage"),
        ("NoFinding", "01", 0, "Finding"),
        ("tumour-free", "ny", "no", "tumour"),
        ("Normal", "01", 0, "not Normal"),
        ("Nodule", "01", 0, "not Nodule"),
        ("bleed", ["normal", "bleed"], "normal", "bleed is normal"),
        ("sex", "FM", "F", "sex"),
        ("size", [">=5", "<5"], ">=5", "size"),
    ],
)
def test_a_target_is_named_for_what_a_one_means(tmp_path, column, cells, positive, name):
    labels = read(tmp_path, f"scan,{column}\na,{cells[0]}\nb,{cells[1]}\n", positive=positive)
    assert (outputs(labels), plain(labels.values)) == ([name], [[1], [0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": 0}, "--positive 'No_Bleed=0'"),
        ({"positive": "No_Bled=0"}, "Did you mean 'No_Bleed'"),
        ({"positive": ["epidural=0", "epidural=1"]}, "twice"),
        ({"rename": "bleed"}, "COLUMN=NAME"),
        ({"rename": {"No_Bleed": "epidural"}}, "Two targets"),
    ],
)
def test_unclear_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TABLE, label=["No_Bleed", "epidural"], **options)


def test_slices_must_mark_the_finding_and_not_its_absence(tmp_path):
    text = "scan,slice,No_Bleed\na,0,1\na,1,0\n"
    with pytest.raises(InputError, match="--positive 'No_Bleed=0'"):
        read(tmp_path, text)
    assert plain(read(tmp_path, text, positive=1).values) == [[1], [0]]


@pytest.mark.parametrize(
    ("target", "column", "options", "finding"),
    [
        (INVERTED, "No_Bleed", {}, 0),
        (INVERTED, "bleed", {}, 1),
        (INVERTED, "ich", {"label": "ich"}, 1),
        (INVERTED, "ich", {"rename": "ich=Bleed"}, 1),
        (INVERTED, "healthy", {"label": "healthy"}, 0),
        (INVERTED, "ok", {"label": "ok", "positive": "ok=0"}, 0),
        (Target(column="No_Bleed", classes=("1", "0")), "ich", {"label": "ich"}, 1),
        (UPRIGHT, "ich", {"label": "ich"}, 1),
        (UPRIGHT, "No_ICH", {"label": "No_ICH"}, None),
        (Target(column="ok", classes=("1", "0"), name="not ok"), "ich", {"label": "ich"}, None),
    ],
)
def test_another_table_is_not_inverted(tmp_path, target, column, options, finding):
    text = f"scan,{column}\na,0\nb,1\n"
    if finding is None:
        with pytest.raises(InputError, match="other way round"):
            read(tmp_path, text, [target], **options)
    else:
        labels = read(tmp_path, text, [target], **options)
        assert labels.targets == (target,) and labels.values[:, 0].tolist().index(1) == finding


def test_the_settings_of_release_0_2_1_mean_the_same(tmp_path):
    config = write(
        tmp_path, '[table]\nlabels = ["No_Bleed", "epidural"]\npositive = "0"\n', "c.toml"
    )
    labels = read(tmp_path, TABLE, config=config)
    assert plain(labels.values) == [[1, 0], [0, 1], [1, None]]
    assert Target.model_validate({"column": "y", "classes": ["1", "0"]}).outputs == ("y",)


def test_the_options_survive_config_toml(tmp_path):
    settings = settings_from({"positive": {"a": 0}, "rename": {"a": "b"}, "unknown": [9, -1]})
    assert load_settings(config=write(tmp_path, to_toml(settings), "c.toml")) == settings


def column(cells):
    return "scan,y\n" + "".join(f"s{row},{cell}\n" for row, cell in enumerate(cells.split()))


@pytest.mark.parametrize("code", ["-1", "9", "99", "-99", "999", "88"])
@pytest.mark.parametrize(
    ("cells", "options"),
    [("0 1", {}), ("0 1", {"positive": "1"}), ("0 1 2", {}), ("no yes", {}), ("a b c", {})],
)
def test_a_code_for_unknown_is_no_class(tmp_path, cells, options, code):
    with pytest.raises(InputError, match=f"--unknown {code}\\."):
        labels_of(tmp_path, column(f"{code} {cells}"), **options)
    labels = labels_of(tmp_path, column(f"{code} {cells}"), unknown=code, **options)
    assert set(plain(labels.values[0])) == {None}
    assert len(labels.targets[0].classes) == len(cells.split())


def test_a_code_is_not_negative_in_a_test_set(tmp_path):
    with pytest.raises(InputError, match="--unknown -1"):
        labels_of(tmp_path, column("0 1 -1"), [UPRIGHT], labels=["y"], positive="1")


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        ("0 1 2 3", {}, "0 1 2 3"),
        ("-1 1", {}, "-1 1"),
        ("-1 1", {"positive": "1"}, "-1 1"),
        ("6 7 8 9", {}, "6 7 8 9"),
        ("-1 0 1", {"unknown": "NA"}, "-1 0 1"),
    ],
)
def test_numbers_that_are_classes(tmp_path, cells, options, classes):
    (target,) = labels_of(tmp_path, column(cells), **options).targets
    assert sorted(target.classes) == classes.split()


@pytest.mark.parametrize(
    ("classes", "clear"),
    [
        (["benign", "malignant", "normal"], 2),
        (["benign", "malignant"], 0),
        (["кровь", "норма", "перелом"], 1),
        (["glioma", "no tumour", "pituitary"], 1),
        (["carcinoid", "non-small cell", "small cell"], None),
    ],
)
def test_the_class_without_a_finding(classes, clear):
    assert words.background(classes) == clear
