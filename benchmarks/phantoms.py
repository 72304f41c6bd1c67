"""`auto` beside `quick` on phantoms with scan labels: python -m benchmarks.phantoms

Half of the lesions are denser than tissue and half less dense.
"""

import tempfile
from pathlib import Path

import ctmil
from ctmil.scans.phantoms import write_cohort


def main(folder: Path) -> None:
    for anatomy in ("head", "chest"):
        data = write_cohort(folder / anatomy, scans=60, anatomy=anatomy, seed=1)
        for preset in ("auto", "quick"):
            out = folder / anatomy / preset
            figures = ctmil.train(
                data.scans, data.scan_labels, out=out, preset=preset, masks=data.masks
            ).metrics
            auroc = figures["targets"]["lesion"]["scan"]["pooled"]["auroc"]["value"]
            hits = figures["localisation"]["lesion"]["hit_rate"]["model"]["value"]
            print(f"{anatomy} {preset}: AUROC {auroc:.3f}, peak on lesion {hits:.0%}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
