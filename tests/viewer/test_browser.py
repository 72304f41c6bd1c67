"""The viewer is used in real browsers, as a reader would use it."""

import shlex
import shutil

import numpy as np
import pandas as pd
import pytest

import ctmil
from ctmil.scans.phantoms import make_phantom, write_dicom_series
from tests.report.browsing import BROWSERS, box_of, browser, drag, opened, picture
from tests.viewer.serving import client, copy_of

HOSTILE = "<img src=x onerror=alert(1)> & #%"


def colour_at(page, row, column, side):
    picture(page)
    return page.evaluate(f"""(() => {{
        const canvas = document.querySelector("#image"), {{width, height}} = canvas;
        const place = (at, all) => all / 2 + ((at + 0.5) / {side} - 0.5) * Math.min(width, height);
        const context = canvas.getContext("2d");
        return [...context.getImageData(place({column}, width), place({row}, height), 1, 1).data];
    }})()""")[:3]


@pytest.mark.parametrize("name", BROWSERS)
def test_open_an_error_draw_a_box_restart_and_train_on_it(phantoms, tiny_run, tmp_path, name):
    folder, scans = copy_of(tiny_run, tmp_path), tiny_run.scans.set_index("scan")
    worst = (scans.label - scans.probability).abs()[scans.label != scans.predicted].idxmax()
    with browser(name) as page:
        page.goto(tiny_run.report.as_uri())
        picture(page)
        assert page.inner_text("#case-name") == worst
        with client(folder) as own:
            page.goto(own.link)
            assert picture(page) and page.inner_text("#case-name") == worst
            for key in ["ArrowDown"] * 5 + ["ArrowUp"] * 2 + ["b"]:
                page.keyboard.press(key)
            plain = picture(page)
            drag(page, (40, 36), (20, 10))
            page.wait_for_selector("#boxes button")
            drag(page, (5, 5), (9, 9))
            page.wait_for_selector("#boxes div + div")
            page.click("#undo")
            page.wait_for_selector("#boxes div:only-child")
            boxed = picture(page)
            assert boxed != plain
        with client(folder) as own:
            page.goto(f"{own.link}#scan={worst}&slice=2")
            assert picture(page) == boxed
            page.click("#training summary")
            _, _, given, table, _, config, _, _ = shlex.split(page.inner_text("#command"))
    box = pd.read_csv(folder / "corrections" / "boxes.csv").iloc[0]
    assert box[["scan", "top", "left", "bottom", "right"]].tolist() == [worst, 20, 10, 40, 36]
    again = ctmil.train(given, table, config=config, out=tmp_path / "again")
    assert again.scans.set_index("scan").label[worst] == 1
    assert again.scans.fold.tolist() == scans.fold.tolist()
    report = again.report.read_text()
    assert "outlines on 1 slice" in report and "changed after the model was seen" in report
    with client(again.out) as own:
        assert own.scan(worst)["annotations"][0]["boxes"] == [[2, 20, 10, 40, 36]]


@pytest.fixture(scope="module")
def tested(phantoms, tiny_run, tmp_path_factory):
    """Its first scan has a hostile name, and instance numbers that count from 1."""
    folder = tmp_path_factory.mktemp("tested")
    scans = shutil.copytree(phantoms.scans, folder / "scans")
    write_dicom_series(make_phantom(slices=20, size=64, seed=99).scan, scans / HOSTILE)
    new = ctmil.predict(tiny_run.out, scans, out=folder / "new").scans.set_index("scan")
    # Every label is set against the decision, so that the page cannot hold all the errors.
    (1 - new.predicted).rename("lesion").to_csv(folder / "t.csv")
    boxes = pd.DataFrame({"scan": tiny_run.scans.scan, "slice": 4, "top": 1, "left": 1})
    boxes.assign(bottom=4, right=4).to_csv(folder / "boxes.csv", index=False)
    options = {"out": folder / "out", "boxes": folder / "boxes.csv"}
    return ctmil.evaluate(tiny_run.out, scans, folder / "t.csv", **options)


def test_finding_a_scan_and_looking_at_it(tested, tiny_run):
    scan = ctmil.read_scan(tested.out.parent / "scans" / HOSTILE)
    with client(tested.out) as own, browser() as page:
        page.goto(own.link)
        first = picture(page) and page.inner_text("#case-name")
        page.fill("#search", "ONERROR")
        assert page.inner_text("#count").startswith("1 of 19 scans")
        page.keyboard.press("Enter")
        assert picture(page) and page.inner_text("#case-name") == HOSTILE
        assert page.locator("img").count() == 0
        page.click("#findings button")
        findings = pd.read_csv(tested.out / "findings.csv").set_index(["scan", "finding"])
        index = findings.peak_slice[HOSTILE, 1]
        assert page.inner_text("#slice-name") == f"Image {index + 1} of 20"
        page.wait_for_url(f"**&slice={index}")

        page.uncheck("#show-map")
        page.select_option("#preset", "bone")
        greys = 255 * ((scan.pixels[index] - 600) / 2800 + 0.5).clip(0, 1)
        for place in [(32, 32), (28, 40), (2, 2)]:
            np.testing.assert_allclose(colour_at(page, *place, 64), greys[place], atol=3)

        page.check("#show-map")
        page.check("#relative")
        maps = ctmil.load(tiny_run.out).predict(scan).maps()
        bar = (
            "[...document.querySelector('#palette').getContext('2d').getImageData(0,0,256,1).data]"
        )
        bar = np.reshape(page.evaluate(bar), (256, 4))
        top = findings.score[HOSTILE, 1]
        for place in [(32, 32), (28, 40), (40, 25)]:
            *colour, opacity = bar[round(255 * maps[index][place] / top)]
            expected = greys[place] + (np.array(colour) - greys[place]) * opacity / 255
            np.testing.assert_allclose(colour_at(page, *place, 64), expected, atol=14)

        seen = [picture(page)]
        drag(page, (30, 30), (35, 20))
        seen.append(picture(page))
        assert page.inner_text("#window-name") != "Level 600, width 2800"
        page.click("#zoom-in")
        seen.append(picture(page))
        page.click("#tools label:has([value=pan])")
        drag(page, (30, 30), (35, 20))
        assert len({*seen, picture(page)}) == 4
        page.go_back()
        page.wait_for_selector(f"#case-name:text-is('{first}')")

        page.reload()
        for name in tested.scans.query("predicted == 0").scan[-3:]:
            page.goto(f"{own.link}#scan={name}")
            page.wait_for_selector(f"#case-name:text-is('{name}')")
            assert page.inner_text("#slice-name") == "Image 4 (5 of 6)"
            assert page.is_checked("#relative") and float(page.inner_text("#scale-top")) < 1


def test_the_reports_viewer_leaves_the_page_its_wheel_and_keys(tested, tiny_run):
    with opened(tested.report) as page:
        assert "leaves out 3 of the 19 errors" in page.inner_text("#cases .about")
        page.hover("#image")
        start, scrolled = page.inner_text("#slice-name"), page.evaluate("scrollY")
        page.mouse.wheel(0, 60)
        page.wait_for_function(f"scrollY >= {scrolled} + 59")
        assert page.inner_text("#slice-name") == start

        page.click("#case-list button")
        page.keyboard.press("ArrowRight")
        assert page.inner_text(":focus span") == (picture(page) and page.inner_text("#case-name"))
        assert "Threshold" in page.inner_text("#facts")
        page.click("#strip")
        before, scrolled = picture(page), page.evaluate("scrollY")
        page.keyboard.press("ArrowUp")
        assert picture(page) != before
        page.mouse.wheel(0, 100)
        page.wait_for_function(
            "seen => document.querySelector('#image').toDataURL() == seen", arg=before
        )
        assert page.evaluate("scrollY") == scrolled
        page.check("#show-attention")
        assert picture(page) != before and "Raw attention" in page.inner_text("#legend")

        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        start, scrolled = page.inner_text("#slice-name"), page.evaluate("scrollY")
        page.keyboard.press("ArrowUp")
        page.wait_for_function(f"scrollY < {scrolled}")
        assert page.inner_text("#slice-name") == start

        page.uncheck("#show-map")
        page.goto("about:blank")
        page.go_back()
        shown = picture(page)
        assert page.is_checked("#show-map") and not page.is_checked("#show-attention")
        page.uncheck("#show-map")
        assert picture(page) != shown


def test_on_a_phone_a_swipe_changes_the_slice_and_the_image_fits(tested):
    phone = {"width": 360, "height": 700, "has_touch": True, "is_mobile": True}
    with client(tested.out) as own, browser(**phone) as page:
        touches = page.context.new_cdp_session(page)
        for address in (tested.report.as_uri(), own.link):
            page.set_viewport_size({"width": 360, "height": 700})
            page.goto(address)
            assert picture(page) and page.evaluate("document.documentElement.scrollWidth") == 360
            page.locator("#image").scroll_into_view_if_needed()
            names, middle = [], box_of(page, "#image")["y"] + 150
            for xs in (range(250, 50, -20), range(50, 250, 20)):
                for kind, x in [("Start", xs[0]), *(("Move", x) for x in xs), ("End", None)]:
                    points = [{"x": x, "y": middle}] if x else []
                    touches.send(
                        "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
                    )
                names.append(picture(page) and page.inner_text("#slice-name"))
            assert names[0] != names[1]
            page.set_viewport_size({"width": 700, "height": 360})
            assert 300 < box_of(page, "#image")["height"] <= 360
