import json

import numpy as np
import pandas as pd
from PIL import Image

from tests.pages import follow
from tests.tiny import TINY
from tests.viewer.serving import client


def test_the_tutorial_leads_to_a_report_and_predictions(phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = pd.read_csv(phantoms.scan_labels).sort_values("lesion", kind="stable")
    new = truth.groupby("lesion").head(2)
    for folder, sheet, first, rows in [
        ("scans", "labels.xlsx", 17, truth.drop(new.index)),
        ("new-scans", "new-labels.xlsx", 201, new),
    ]:
        exams = range(first, first + len(rows))
        (tmp_path / folder).mkdir()
        for exam, name in zip(exams, rows["scan"], strict=True):
            (tmp_path / folder / f"{exam:03}").symlink_to(phantoms.scans / name)
        table = {"Exam": exams, "Subject": [f"S{max(exam, 18)}" for exam in exams]}
        table["Bleed"] = [("no", "yes")[label] for label in rows["lesion"]]
        table["Site"] = [("north", "south")[exam % 2] for exam in exams]
        pd.DataFrame(table).to_excel(sheet, index=False)

    follow("tutorial.md", changes=TINY | {"validation.folds": 2})

    for name in ("checked/contact-sheet.png", "run/report.html", "predictions/report.html"):
        assert (tmp_path / name).is_file()
    assert list(tmp_path.glob("predictions/maps/201/**/*.png"))
    trained = pd.read_csv("run/scans.csv")
    assert trained["label"].tolist() == truth.drop(new.index)["lesion"].tolist()
    assert trained["patient"].nunique() == len(trained) - 1
    assert "Site" in json.dumps(json.loads((tmp_path / "run/metrics.json").read_text())["audit"])
    predicted, external = pd.read_csv("predictions/scans.csv"), pd.read_csv("external/scans.csv")
    assert external["label"].tolist() == new["lesion"].tolist()
    assert predicted["probability"].tolist() == external["probability"].tolist()


def test_the_pages_on_the_abdomen_and_on_annotating_can_be_followed(
    phantoms, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv(phantoms.scan_labels).rename(columns={"lesion": "tumour"})
    table.to_csv("labels.csv", index=False)
    for new in ("", "new-"):
        (tmp_path / f"{new}scans").symlink_to(phantoms.scans)
        for name in table["scan"]:
            (folder := tmp_path / f"{new}organs" / name).mkdir(parents=True)
            for index in range(6):
                Image.fromarray(np.pad(np.ones((40, 40), bool), 12)).save(folder / f"{index}.png")
    brief = TINY | {"validation.members": 1}

    follow("chest-and-abdomen.md", changes=brief)
    assert pd.read_csv("predictions/scans.csv")["probability"].between(0, 1).sum() == len(table)

    scan = table.query("tumour == 0")["scan"].iloc[0]
    with client(tmp_path / "run") as viewer:
        viewer.change(scan, "draw", value=1, index=2, edges=[20, 20, 30, 30])
    follow("annotating.md", changes=brief)
    assert pd.read_csv("run2/scans.csv").set_index("scan").loc[scan, "label"] == 1
