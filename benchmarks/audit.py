"""How often the shortcut audit and the test for unlike scans speak up. No network is trained.

    python benchmarks/audit.py

Cohorts are drawn from one pool of phantoms, with labels drawn afresh for each.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctmil.cohort import read_labels
from ctmil.config.settings import Settings
from ctmil.config.windows import Window
from ctmil.evaluation.novelty import differences, usual_ranges
from ctmil.evaluation.probes import OUTSIDE, probe_features
from ctmil.evaluation.shortcuts import audit_label
from ctmil.runtime.progress import console
from ctmil.scans import read_scan, summarise
from ctmil.scans.phantoms import make_phantom, plant_lesion
from ctmil.workflows.ingest.survey import gather

DATA = Path(os.environ.get("CTMIL_DATA", Path(__file__).parents[2] / "shared" / "data"))
POOL = 400
CLEAN_COHORTS, MARKED_COHORTS = 200, 20
HEAD_WINDOWS = [Window.model_validate(name) for name in ("brain", "subdural", "bone")]


def variants(seed):
    """One phantom without a lesion, with one, and with a lesion and a 2×2 marker in one slice."""
    random = np.random.default_rng(seed)
    phantom = make_phantom(slices=int(random.integers(8, 15)), size=96, seed=random)
    ill = plant_lesion(phantom, range(3, 6), seed=random).scan
    found = {"clear": summarise(phantom.scan), "lesion": summarise(ill)}
    corner = random.choice([3, 90], 2) + random.integers(-2, 3, 2)
    for name, (row, column) in {"fixed marker": (4, 4), "moving marker": corner}.items():
        pixels = ill.pixels.copy()
        pixels[random.integers(len(pixels)), row : row + 2, column : column + 2] = 300
        found[name] = summarise(replace(ill, pixels=pixels))
    return found


def audit(scans, labels, seed=0):
    patients = [str(index) for index in range(len(scans))]
    return audit_label(probe_features(scans, {}), np.array(labels, float), patients, seed=seed)


def flags(pool, size, seed, marker="lesion", share=1.0):
    random = np.random.default_rng([size, seed])
    marked = round(size // 2 * share)
    kinds = [marker] * marked + ["lesion"] * (size // 2 - marked) + ["clear"] * (size - size // 2)
    chosen = random.choice(len(pool), size, replace=False)
    scans = [pool[index][kind] for index, kind in zip(chosen, kinds, strict=True)]
    audited = audit(scans, [kind != "clear" for kind in kinds], seed)
    return [name for name, probed in audited.probes.items() if probed.flagged]


def count_unlike(scans, training, windows):
    ranges, anatomies = usual_ranges(training, windows), {scan.anatomy for scan in training}
    return sum(bool(differences(scan, windows, ranges, anatomies)) for scan in scans)


def phantoms():
    pool = [variants(seed) for seed in range(POOL)]
    print("| scans | clean | fixed marker | moving marker | marker in half of the positives |")
    for size in (12, 16, 20, 40, 80, 160):
        clean = sum(bool(flags(pool, size, seed)) for seed in range(CLEAN_COHORTS))
        cells = [size, f"{clean} of {CLEAN_COHORTS}"]
        for marker, share in (("fixed marker", 1), ("moving marker", 1), ("fixed marker", 0.5)):
            runs = [flags(pool, size, seed, marker, share) for seed in range(MARKED_COHORTS)]
            cells.append(f"{sum(OUTSIDE in run for run in runs)} of {MARKED_COHORTS}")
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    heads = [one["lesion" if index % 2 else "clear"] for index, one in enumerate(pool)]
    chests = [summarise(make_phantom("chest", size=96, seed=seed).scan) for seed in range(20)]
    for name, scans in {"heads": heads[20:], "chests": chests}.items():
        unlike = count_unlike(scans, heads[:20], HEAD_WINDOWS)
        print(f"Phantom {name} unlike 20 phantom heads: {unlike} of {len(scans)}")


def real():
    settings = Settings.model_validate({"table": {"labels": ["hemorrhage"]}})
    ich, sich = (
        gather(DATA / scans, read_labels(DATA / table, settings.table), settings, split=split).cases
        for scans, table, split in (
            ("ct-ich/Patients_CT", "ct-ich/scans.csv", True),
            ("phe-sich/scans", "phe-sich/slices.csv", False),
        )
    )
    for name, cases in {"ct-ich": ich, "ct-ich with phe-sich": ich + sich}.items():
        scans, labels = [case.summary for case in cases], [case.labels[0] for case in cases]
        runs = [audit(scans, labels, seed).probes for seed in range(20)]
        flagged = sum(any(probed.flagged for probed in run.values()) for run in runs)
        print(f"{name}: flagged with {flagged} of 20 seeds. With seed 0:")
        for probe, probed in runs[0].items():
            value, low, high = vars(probed.auroc).values()
            print(f"  {probe}: {value:.2f} ({low:.2f} to {high:.2f}), p = {probed.p_value:.3f}")
    training, brain = [case.summary for case in ich], HEAD_WINDOWS[:1]
    held_out = sum(
        count_unlike(
            [case.summary for case in ich if case.fold == fold],
            [case.summary for case in ich if case.fold != fold],
            brain,
        )
        for fold in {case.fold for case in ich}
    )
    print(f"ct-ich unlike its other folds: {held_out} of {len(ich)}")
    external = count_unlike([case.summary for case in sich], training, brain)
    print(f"phe-sich unlike ct-ich: {external} of {len(sich)}")
    chest = summarise(read_scan(DATA / "lung-pet-ct-dx" / "A0002"))
    print("The chest series:", differences(chest, brain, usual_ranges(training, brain), ()))


if __name__ == "__main__":
    console.quiet = True
    if DATA.is_dir():
        real()
    phantoms()
