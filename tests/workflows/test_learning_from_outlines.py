import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ctmil
from tests.tiny import TINY, write_table

SCANS = 12
SMALL = TINY | {"validation.members": 1, "training.spotter_steps": 6}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A lesion is a striped patch. Every slice also has a plain bright one, which means nothing."""
    folder, rng, boxes = tmp_path_factory.mktemp("outlined"), np.random.default_rng(0), []
    (folder / "masks").mkdir()
    for number in range(SCANS):
        (folder / "scans" / f"s{number}").mkdir(parents=True)
        for index in range(3):
            image, mask = rng.normal(110, 4, (64, 64)), np.zeros((64, 64), bool)
            (top, decoy), (left, beside) = rng.permutation([8, 40]), rng.integers(8, 44, 2)
            image[decoy : decoy + 12, beside : beside + 12] += 70
            if number % 2 and index:
                mask[top : top + 12, left : left + 12] = True
                image += mask * np.resize([50, 50, -50, -50], 64)
                Image.fromarray(mask).save(folder / "masks" / f"s{number}_{index}.png")
                boxes.append((f"s{number}", index, top, left, top + 11, left + 11))
            path = folder / "scans" / f"s{number}" / f"{index}.png"
            Image.fromarray(image.astype(np.uint8)).save(path)
    columns = ["scan", "slice", "top", "left", "bottom", "right"]
    pd.DataFrame(boxes, columns=columns).to_csv(folder / "boxes.csv", index=False)
    numbers = np.arange(SCANS)
    write_table(
        folder / "t.csv", scan=[f"s{n}" for n in numbers], ill=numbers % 2, fold=numbers % 3
    )
    return folder


def train(cohort, out, changes=SMALL, **options):
    return ctmil.train(cohort / "scans", cohort / "t.csv", out=out, set=changes, **options)


def test_masks_teach_a_lesion_that_resembles_no_planted_one(cohort, tmp_path):
    changes = SMALL | {"training.spotter_steps": 75, "validation.test_fold": "0"}
    masks = cohort / "masks"
    slices = train(cohort, tmp_path / "run", changes, train_masks=masks, masks=masks).slices
    assert slices["hit"].dropna().tolist() == [1] * 4


def test_a_folds_outlines_do_not_reach_its_predictions(cohort, tmp_path):
    boxes = pd.read_csv(cohort / "boxes.csv")
    held = boxes["scan"].isin(["s1", "s7"])
    boxes.loc[held, ["top", "bottom"]] = 25, 35
    boxes.drop(boxes.index[held][:3]).to_csv(tmp_path / "boxes.csv", index=False)
    one, other = (
        train(cohort, tmp_path / name, train_boxes=folder / "boxes.csv").scans
        for name, folder in (("one", cohort), ("other", tmp_path))
    )
    same = one["probability"] == other["probability"]
    assert same[one["fold"] == 1].all() and not same[one["fold"] != 1].all()


def test_check_counts_the_outlines_and_names_those_on_negative_scans(cohort, tmp_path):
    text = (cohort / "boxes.csv").read_text() + "s0,0,3,3,9,9\n"
    (tmp_path / "boxes.csv").write_text(text)
    checked = ctmil.check(cohort / "scans", cohort / "t.csv", train_boxes=tmp_path / "boxes.csv")
    said = " ".join(checked.remarks)
    assert checked.ok and "13 slices of 7 patients" in said and "calls negative ('s0')" in said


def test_a_preset_that_cannot_learn_from_outlines_says_so(cohort, tmp_path):
    with pytest.raises(ctmil.InputError, match="Use --preset auto"):
        train(cohort, tmp_path / "run", preset="quick", train_masks=cohort / "masks")


def test_two_members_that_saw_neither_fold_share_a_spotter(cohort, tmp_path):
    run = train(cohort, tmp_path / "run", TINY, train_masks=cohort / "masks")
    folds = ctmil.load(run.out).members
    seen = [{member.network.spotter.readout.weight.sum().item() for member in f} for f in folds]
    assert [len(seen[a] & seen[b]) for a, b in [(0, 1), (0, 2), (1, 2)]] == [1, 1, 1]
    assert len(set.union(*seen)) == 3
