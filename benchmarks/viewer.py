"""How quickly `ctmil view` lists, opens and scrolls: python -m benchmarks.viewer RUN OUT

RUN scores a DICOM phantom of 300 slices of 512×512. Its result is then repeated, to make a run of
5,000 scans. The times are by the clock, in headless Chromium without a GPU.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np

import ctmil
from ctmil.scans.phantoms import make_phantom, write_dicom_series
from ctmil.viewer.archive import ARCHIVE, Archive, Given, write_archive
from ctmil.viewer.corrections import Corrections
from ctmil.viewer.run import Run
from ctmil.viewer.server import serving

SCANS = 5000
SCROLL = """async () => {
    const [image, times] = [document.querySelector("#image"), []];
    for (const key of [...Array(60).fill("ArrowUp"), ...Array(60).fill("ArrowDown")]) {
        const start = performance.now();
        image.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
        do await new Promise(requestAnimationFrame); while (image.ariaBusy === "true");
        times.push(performance.now() - start);
    }
    return times;
}"""


def write_large_run(model: Path, out: Path) -> None:
    pixels = np.repeat(make_phantom(slices=30, size=512).scan.pixels, 10, axis=0)
    write_dicom_series(pixels, out / "scans" / "long")
    window = None if ctmil.load(model).config.preprocessing.windows else "brain"
    run = ctmil.predict(model, out / "scans", out=out / "run", window=window).out
    print(f"{ARCHIVE}: {(run / ARCHIVE).stat().st_size / 1000:.0f} kB for one scan")
    archive, random = Archive(run), np.random.default_rng(0)
    (entry,), record = archive.index.entries, archive.record(0)
    entries = [
        entry.model_copy(
            update={
                "name": f"{number:04}",
                "given": (Given(label=number % 2),),
                # Only the first scan has a record, so it is made the worst error.
                "probabilities": (probability := random.random() if number else 1.0,),
                "predicted": (probability > 0.5,),
            }
        )
        for number in range(SCANS)
    ]
    write_archive(run, archive.index.model_copy(update={"entries": entries}), [(0, record)])


def measure(folder: Path) -> None:
    from playwright.sync_api import sync_playwright

    start, run = time.perf_counter(), Run(folder)
    with serving(run, Corrections(run)) as served:
        print(f"The server is ready after {time.perf_counter() - start:.2f} s")
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            start = time.perf_counter()
            page.goto(served.link)
            page.wait_for_selector("#case-list button")
            print(f"{SCANS:,} scans are listed after {time.perf_counter() - start:.2f} s")
            page.wait_for_selector("#image[aria-busy=false]")
            print(f"The first scan is shown after {time.perf_counter() - start:.2f} s")
            times = page.evaluate(SCROLL)
            print(f"A slice takes {np.median(times):.0f} ms, and at most {max(times):.0f} ms")
            for label in ("1", ""):
                start = time.perf_counter()
                with page.expect_response("**/changes?*"):
                    page.select_option("#scan-label", label)
                print(f"A change is saved in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    model, out = map(Path, sys.argv[1:])
    if not (out / "run").exists():
        write_large_run(model, out)
    shutil.rmtree(out / "run" / "corrections", ignore_errors=True)
    measure(out / "run")
