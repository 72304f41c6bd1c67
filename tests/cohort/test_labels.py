import pytest

from ctmil.config.inputs import Target
from ctmil.errors import InputError
from tests.cohort.making import labels_of, plain


def column(cells):
    return "scan,y\n" + "".join(f"s{row},{cell}\n" for row, cell in enumerate(cells.split("|")))


@pytest.mark.parametrize(
    ("cells", "options", "classes", "values"),
    [
        ("1|0||n/a|1.0", {}, ("0", "1"), [1, 0, None, None, 1]),
        ("Yes|NO|TRUE|false| y ", {}, ("0", "1"), [1, 0, 1, 0, 1]),
        ("yes.|no|１|Unknown.", {}, ("0", "1"), [1, 0, 1, None]),
        ("+|-|", {}, ("0", "1"), [1, 0, None]),
        ("1|0|-", {}, ("0", "1"), [1, 0, None]),
        ("1|0|", {"positive": "0"}, ("1", "0"), [0, 1, None]),
        ("yes|no", {"positive": "No"}, ("1", "0"), [0, 1]),
        ("1||NA", {"blank": "0"}, ("0", "1"), [1, 0, None]),
        ("edh|", {"blank": "normal"}, ("normal", "edh"), [1, 0]),
        ("Bleed|normal|bleed.|Bleed", {}, ("normal", "Bleed"), [1, 0, 1, 1]),
        ("tumour|no tumour", {}, ("no tumour", "tumour"), [1, 0]),
        ("M|F", {"positive": "f"}, ("M", "F"), [0, 1]),
        ("a|b|c|", {"positive": "B"}, ("not b", "b"), [0, 1, 0, None]),
        ("1|2", {"positive": "2"}, ("1", "2"), [0, 1]),
        ("yes|1|no|maybe", {"positive": "yes"}, ("not 1", "1"), [1, 1, 0, 0]),
    ],
)
def test_two_classes(tmp_path, cells, options, classes, values):
    labels = labels_of(tmp_path, column(cells), **options)
    assert [(target.column, target.classes) for target in labels.targets] == [("y", classes)]
    assert plain(labels.values[:, 0]) == values


def test_several_classes_are_one_hot_in_natural_order(tmp_path):
    labels = labels_of(tmp_path, column("10|2||0"))
    assert labels.targets[0].outputs == ("y=0", "y=2", "y=10")
    assert plain(labels.values) == [[0, 0, 1], [0, 1, 0], [None] * 3, [1, 0, 0]]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ("1||1", {}, "--blank 0"),
        ("1||1", {"positive": "1"}, "--blank 0"),
        ("1|yes", {}, "at least two classes"),
        ("|", {}, "no labels"),
        ("cat|dog", {}, "--positive"),
        ("1|2", {}, "--positive"),
        ("cat|dog", {"positive": "dgo"}, "Did you mean 'dog'"),
        ("0.1|0.7|0.3", {}, "measurements"),
        ("31|45|62|70|18|55", {"positive": "45"}, "measurements"),
        ("0|1|None|None|1", {}, "--unknown 'None'"),
        ("yes|no|yse|no", {}, "'yse' on line 4"),
        ("|".join(f"remark {n}" for n in range(60)), {}, "at most 50"),
    ],
)
def test_unusable_columns(tmp_path, cells, options, message):
    with pytest.raises(InputError, match=message):
        labels_of(tmp_path, column(cells), **options)


def test_every_unusable_column_is_named_at_once(tmp_path):
    with pytest.raises(InputError, match=r"(?s)'a'.*--blank.*'b'.*measurements"):
        labels_of(tmp_path, "scan,a,b\nx,1,0.5\ny,,0.7\n", labels=["a", "b"])


def test_positive_applies_to_the_columns_that_hold_it(tmp_path):
    labels = labels_of(tmp_path, "scan,a,b\nx,cat,0\ny,dog,1\n", labels=["a", "b"], positive="cat")
    assert plain(labels.values) == [[1, 0], [0, 1]]


def test_the_only_candidate_is_taken(tmp_path):
    text = "Scan,Patient ID,FOLD,age,bleed\na,p,0,3.5,1\nb,q,1,40,0\n"
    labels = labels_of(tmp_path, text)
    assert labels.targets[0].column == "bleed"
    assert (labels.patients, labels.folds) == (["p", "q"], ["0", "1"])
    assert labels.columns == {"age": ["3.5", "40"]}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("scan,a,sex\nx,1,M\ny,,F\n", {}, "'a', 'sex'.*--label"),
        ("scan,fold\nx,1\ny,0\n", {}, "no column of labels"),
        ("scan,fold\nx,1\ny,0\n", {"labels": ["fold"]}, "cannot also"),
        ("scan,a\nx,1\ny,0\n", {"labels": ["a", "A"]}, "twice"),
        ("id,a\n1,1\n2,0\n", {}, "--scan-column"),
        ("scan,hemorrhage\nx,1\ny,0\n", {"labels": ["haemorrhage"]}, "mean 'hemorrhage'"),
        ("scan,a,site\nx,1,u\n", {"fold_column": "sit"}, r"--fold-column.*mean 'site'"),
    ],
)
def test_unclear_columns(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        labels_of(tmp_path, text, **options)


def test_a_row_of_totals_is_not_a_class(tmp_path):
    labels = labels_of(tmp_path, "scan,y\na,1\nb,1\nc,0\nTotal:,2\n")
    assert plain(labels.values) == [[1], [1], [0]]
    assert "line 5" in labels.notes[0]


@pytest.mark.parametrize(
    ("classes", "cells", "options", "values"),
    [
        (("0", "1"), "yes|TRUE", {}, [[1], [1]]),
        (("1", "0"), "1|no", {}, [[0], [1]]),
        (("1", "0"), "1|0", {"positive": "1"}, [[1], [0]]),
        (("0", "1"), "0|0", {"positive": "1"}, [[0], [0]]),
        (("0", "1"), "cat|dog", {"positive": "dog"}, [[0], [1]]),
        (("dog", "cat"), "CAT|", {}, [[1], [None]]),
        (("dog", "cat"), "0|1", {}, [[0], [1]]),
        (("M", "F"), "F|F", {}, [[1], [1]]),
        (("not b", "b"), "z|b", {}, [[0], [1]]),
        (("c", "a", "b"), "a|a", {}, [[0, 1, 0]] * 2),
    ],
)
def test_a_models_classes_give_the_meaning(tmp_path, classes, cells, options, values):
    targets = [Target(column="y", classes=classes)]
    assert plain(labels_of(tmp_path, column(cells), targets, **options).values) == values


@pytest.mark.parametrize(
    ("classes", "cells", "options", "message"),
    [
        (("a", "b", "c"), "a|d", {}, "'d' on line 3"),
        (("0", "1"), "0|2", {}, "'2' on line 3"),
        (("1", "2"), "0|1", {}, "'0' on line 2"),
        (("0", "1"), "cat|dog", {"positive": "dgo"}, "mean 'dog'"),
        (("a", "b", "c"), "a|b", {"positive": "a"}, "Leave out --positive"),
        (("0", "1"), "0|1", {"labels": ["y", "z"]}, "one for each"),
    ],
)
def test_values_that_a_model_does_not_know(tmp_path, classes, cells, options, message):
    with pytest.raises(InputError, match=message):
        labels_of(tmp_path, column(cells), [Target(column="y", classes=classes)], **options)
