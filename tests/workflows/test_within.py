import numpy as np
import pytest
from PIL import Image

import ctmil
from tests.tiny import TINY, write_squares, write_table

ORGAN = np.zeros((4, 64, 64), bool)
ORGAN[:3, 6:58, 6:44] = True


def write_organs(folder, names):
    folder.mkdir()
    for name in names:
        for index, mask in enumerate(ORGAN[:3]):
            Image.fromarray(mask).save(folder / f"{name}_{index}.png")
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, kinds = tmp_path_factory.mktemp("within"), [0, 1] * 6
    names = write_squares(folder / "scans", kinds)
    table = write_table(folder / "labels.csv", scan=names, ill=kinds)
    organs, changes = write_organs(folder / "organs", names), TINY | {"validation.members": 1}
    ctmil.train(folder / "scans", table, out=folder / "run", within=organs, set=changes)
    return folder


def test_nothing_outside_the_organ_moves_a_score(trained):
    model, scan = ctmil.load(trained / "run"), ctmil.read_scan(trained / "scans" / "001")

    def score(place):
        pixels = scan.pixels.copy()
        pixels[place] = 250
        changed = ctmil.Scan(pixels, hounsfield=False)
        return model.predict(changed, within=ORGAN).finding().slice_scores

    np.testing.assert_array_equal(score(np.s_[:, 20:40, 50:60]), score(np.s_[3, 10:30, 10:30]))
    assert not np.array_equal(score(np.s_[:, 20:40, 50:60]), score(np.s_[2, 10:30, 10:30]))


def test_predict_and_evaluate_need_the_masks_and_agree(trained, tmp_path):
    run, scans, table = (trained / name for name in ("run", "scans", "labels.csv"))
    with pytest.raises(ctmil.InputError, match="trained with organ masks"):
        ctmil.predict(run, scans, out=tmp_path / "none")
    few = write_organs(tmp_path / "few", ["000", "001"])
    predicted = ctmil.predict(run, scans, out=tmp_path / "p", within=few).scans
    assert predicted["error"].str.contains("mask is missing").sum() == 10
    evaluated = ctmil.evaluate(run, scans, table, out=tmp_path / "e", within=trained / "organs")
    expected = evaluated.scans["probability"][:2]
    np.testing.assert_allclose(predicted["probability"].dropna(), expected, atol=1e-6)


def test_check_names_the_scans_that_have_no_organ(trained, tmp_path):
    few = write_organs(tmp_path / "few", ["000", "001"])
    checked = ctmil.check(trained / "scans", trained / "labels.csv", within=few)
    assert "missing or empty for 10 scans ('002'" in checked.errors[0]
