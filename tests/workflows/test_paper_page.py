"""The commands of docs/paper.md, on tables in the form of CT-ICH's and on embeddings."""

import numpy as np
import pytest

import ctmil
from tests.pages import follow
from tests.report.browsing import opened

FAST = {
    "validation.folds": 2,
    "validation.inner_folds": 2,
    "validation.members": 1,
    "training.epochs": 1,
    "training.steps_per_epoch": 2,
}
_LEAST_POINTS, _PRINTED_PIXELS = 7, 182 / 25.4 * 96


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ct-ich"), np.random.default_rng(0)
    (folder / "Patients_CT").mkdir()
    diagnosis = ["\ufeffPatientNumber,SliceNumber,Epidural,No_Hemorrhage,Fracture_Yes_No"]
    people = ['"Patient Number","Age\n(years)","Gender","Epidural","Fracture (Yes/No)","Note"']
    for number in range(49, 97):
        bleeds, broken = (np.arange(3) == 1) * (number % 2), int(number % 4 == 1)
        values = rng.normal(size=(3, 4)) + 3 * bleeds[:, None]
        np.save(folder / "Patients_CT" / f"{number:03}.npy", values)
        diagnosis += [f"{number},{at},{own},{1 - own},{broken}" for at, own in enumerate(bleeds)]
        age, gender = rng.uniform(0, 80), rng.choice(["Male", "Female"])
        people.append(f'{number},{age:.9f},"{gender}",{number % 2 or ""},{broken or ""},')
    for name, lines in (("hemorrhage_diagnosis", diagnosis), ("patient_demographics", people)):
        (folder / f"{name}.csv").write_text("\r\n".join(lines), encoding="utf-8", newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        follow("paper.md", changes=FAST)
    return folder


def test_the_page_leads_to_all_that_it_promises(folder):
    run, quick, locked = (ctmil.load_results(folder / name) for name in ("run", "quick", "locked"))
    assert run.figures.clinical["bleed"].columns == ["Age (years)", "Gender"]
    assert run.figures.against["bleed"]["Fracture_Yes_No"].other["sensitivity"].value == 0.5
    assert run.figures.threshold_rule == "sensitivity=0.95"
    assert quick.figures.against["bleed"]["run"].count == 48
    assert (locked.figures.scans, locked.figures.development.scans) == (24, 24)
    assert ctmil.load_results(folder / "predictions").scans["combined_probability"].count() == 48
    assert "18 to &lt;65" in (folder / "run" / "manuscript.html").read_text()
    assert ">positive<" in (folder / "run" / "figures" / "confusion-scan-1.svg").read_text()
    for path in ("curve/learning-curve.svg", "run/figures/flow.svg", "run/model/README.md"):
        assert (folder / path).stat().st_size


def test_row_names_stay_on_a_phone_and_chart_text_is_legible_in_print(folder):
    with opened(folder / "run" / "report.html", width=360) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        table = page.locator("#clinical .wide").first
        assert table.evaluate("table => (table.scrollLeft = 150, table.scrollLeft)") > 50
        assert table.get_by_text("Sensitivity").bounding_box()["x"] >= 0

        page.emulate_media(media="print")
        page.set_viewport_size({"width": int(_PRINTED_PIXELS), "height": 800})
        scales = page.locator("figure img").evaluate_all(
            "all => all.map(one => one.getBoundingClientRect().width / one.naturalWidth)"
        )
        assert len(scales) > 8 and 9 * min(scales) >= _LEAST_POINTS
