import pytest
from PIL import Image

from ctmil.cohort import match_names
from ctmil.scans import find_scans
from tests.cohort.making import scan


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (["049", "0"], {"49": ["049"], "000": ["0"], "4": []}),
        (["049"], {"49.0": ["049"], "4.9e1": []}),
        (["7", "007"], {"7": ["7"], "007": ["007"], "07": ["7", "007"]}),
        (["007"], {"007": ["007"], "7": []}),
        (["a", "A"], {"a": ["a"], "A": ["A"]}),
        (["Case1"], {"CASE1": ["Case1"], "case1.nii.gz": ["Case1"]}),
        (["Mu\u0308ller"], {"Müller": ["Mu\u0308ller"]}),
        (["p1/ct", "p2/ct"], {".\\p1\\ct\\": ["p1/ct"], "p2": ["p2/ct"], "ct": ["p1/ct", "p2/ct"]}),
        (["ill/01", "well/02"], {"1": ["ill/01"], "02": ["well/02"]}),
        (["p5/3"], {"p5/3": ["p5/3"], "3": []}),
    ],
)
def test_names(found, expected):
    matches = match_names(expected, [scan(name).source for name in found])
    assert {name: [found[index] for index in fits] for name, fits in matches.items()} == expected


def test_an_alias_does_not_win_over_another_scans_number():
    sources = [scan("001", aliases=("2",)).source, scan("002").source]
    assert match_names(["2"], sources) == {"2": [0, 1]}


def test_nested_scans_are_found_by_their_folders(tmp_path):
    for folder in ["007/left", "007/right", "001", "002"]:
        (tmp_path / folder).mkdir(parents=True)
        Image.new("L", (16, 16)).save(tmp_path / folder / "1.png")
    sources = find_scans(tmp_path)
    matches = match_names(["7", "7/right", "007\\left", "1"], sources)
    folders = [[sources[index].path.name for index in fits] for fits in matches.values()]
    assert folders == [["left", "right"], ["right"], ["left"], ["001"]]


def test_a_name_comes_before_an_alias():
    sources = [scan("a", aliases=("b", "1.2.3.4")).source, scan("b").source]
    assert match_names(["b", "1.2.3.4"], sources) == {"b": [1], "1.2.3.4": [0]}
