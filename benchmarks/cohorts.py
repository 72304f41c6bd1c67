"""Every cohort's figures, on its given folds: python -m benchmarks.cohorts COHORTS OUT

COHORTS holds a folder for each of liver-slabs, lung-tumour, lung-classes and rsna-slices. Runs that
are finished in OUT are not made again. A model is left out of a row that it cannot learn from.
"""

import argparse
import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import ctmil
from benchmarks.common import DATA, HEAD_SCANS, SCAN_LABELS, SLICE_LABELS
from benchmarks.peers import PEERS, peer_figures

_FEW_PATIENTS = (3, 10)


def rows(cohorts: Path, out: Path) -> dict[str, dict[str, object]]:
    """Returns the arguments of `ctmil.train` for each row of the table."""

    def cohort(name: str, table: str, label: str, **more: object) -> dict[str, object]:
        folder = cohorts / name
        return {"scans": folder / "scans", "labels": folder / table, "label": label, **more}

    masks, lung_masks = cohorts / "liver-slabs" / "masks", cohorts / "lung-tumour" / "masks"
    known = {"masks": masks, "slice_labels": cohorts / "liver-slabs" / "slices.csv"}
    by_scan = cohort("liver-slabs", "scans.csv", "tumour", **known)
    by_slice = cohort("liver-slabs", "slices.csv", "tumour", masks=masks)
    lung = cohort("lung-tumour", "slices.csv", "tumour", masks=lung_masks)
    head = {"scans": HEAD_SCANS, "label": "hemorrhage", "masks": DATA / "ct-ich" / "masks"}
    return {
        "liver-scans": by_scan,
        "liver-within": by_scan | {"within": cohorts / "liver-slabs" / "organs"},
        "liver-slices": by_slice,
        **{
            f"liver-masks-{count}": by_slice | {"train_masks": _some_masks(masks, count, out)}
            for count in _FEW_PATIENTS
        },
        "liver-masks": by_slice | {"train_masks": masks},
        "lung-slices": lung,
        "lung-masks": lung | {"train_masks": lung_masks},
        "lung-classes": cohort("lung-classes", "scans.csv", "diagnosis"),
        "head-scans": head | {"labels": SCAN_LABELS, "slice_labels": SLICE_LABELS},
        "head-slices": head | {"labels": SLICE_LABELS},
    }


def _some_masks(masks: Path, count: int, out: Path) -> Path:
    """Copies the masks of `count` patients, who are drawn without regard to the folds."""
    table = pd.read_csv(masks.with_name("scans.csv")).query("tumour == 1")
    patients = np.random.default_rng(0).permutation(table["patient"].unique())[:count]
    if (folder := out / f"masks-of-{count}").exists():
        return folder
    folder.mkdir(parents=True)
    for scan in table["scan"][table["patient"].isin(patients)]:
        for path in masks.glob(f"{scan}_*"):
            shutil.copyfile(path, folder / path.name)
    return folder


def figures(run: Path) -> dict[str, float]:
    """A target of several classes gets the mean of their figures."""
    metrics = json.loads((run / "metrics.json").read_bytes())
    places = {
        "scan AUROC": ("targets", "scan", "pooled", "auroc"),
        "slice AUROC": ("localisation", "pooled_auroc", "model"),
        "within-scan": ("localisation", "within_scan_auroc", "model"),
        "slice AP": ("targets", "slice", "pooled", "average_precision"),
        "peak on the lesion": ("localisation", "hit_rate", "model"),
    }
    found = {}
    for name, (section, *keys) in places.items():
        values = list((metrics.get(section) or {}).values())
        for key in (*keys, "value"):
            values = [value[key] for value in values if value.get(key) is not None]
        found[name] = float(np.mean(values)) if values else np.nan
    return found


def at_other_hospitals(run: Path, cohorts: Path) -> dict[str, float]:
    boxed, single = (run.with_name(f"{run.name}-{name}") for name in ("phe-sich", "rsna"))
    if not (boxed / "report.html").exists():
        folder = DATA / "phe-sich"
        labels, boxes = folder / "slices.csv", folder / "boxes.csv"
        ctmil.evaluate(run, folder / "scans", labels, boxes=boxes, out=boxed)
    if not (single / "slices.csv").exists():
        ctmil.predict(run, cohorts / "rsna-slices" / "scans", out=single)
    truth = pd.read_csv(cohorts / "rsna-slices" / "scans.csv")
    scored = pd.read_csv(single / "slices.csv").merge(truth, on="scan")
    return {
        "phe-sich peak in the box": figures(boxed)["peak on the lesion"],
        "rsna-slices AUROC": roc_auc_score(scored["hemorrhage"], scored["score"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", nargs="+", help="all, if none is named")
    parser.add_argument("--models", nargs="+", default=["auto", "quick", *PEERS], help="or presets")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--external", action="store_true", help="also test the head models")
    options = parser.parse_args()
    every, results = rows(options.cohorts, options.out), []
    for name in options.rows or every:
        for model, seed in product(options.models, options.seeds):
            run, row = options.out / f"{name}-{model}-{seed}", every[name]
            if model in PEERS:
                found = peer_figures(run, model, row, seed)
            elif model == "auto" or "train_masks" not in row:
                if not (run / "report.html").exists():
                    ctmil.train(**row, out=run, preset=model, seed=seed, set=options.set)
                found = figures(run)
                if options.external and name.startswith("head"):
                    found |= at_other_hospitals(run, options.cohorts)
            else:
                found = {}
            results += [{"row": name, "model": model, **found}] * bool(found)
    means = pd.DataFrame(results).groupby(["row", "model"], sort=False).mean()
    print(means.to_string(float_format="{:.3f}".format, na_rep=""))


if __name__ == "__main__":
    main()
