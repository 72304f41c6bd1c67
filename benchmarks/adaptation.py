"""What `ctmil adapt` gains from 20, 50 and 100 local cases.

    python -m benchmarks.adaptation RUN COHORT OUT [--draws 3]

RUN is a model of haemorrhage from CT-ICH. COHORT is the folder of the RSNA slices, with `scans`
and `scans.csv`. Local cases are drawn from one third of the cohort. The other two thirds are the
test set of every row, and nothing is fitted to them.
"""

import argparse
from pathlib import Path

import pandas as pd

import ctmil
from ctmil.runtime.progress import console

FIGURES = ("auroc", "sensitivity", "specificity", "balanced_accuracy", "brier")


def figures(run: Path) -> dict[str, float]:
    (target,) = ctmil.load_results(run).metrics["targets"].values()
    return {name: target["scan"]["pooled"][name]["value"] for name in FIGURES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "cohort", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--draws", type=int, default=3)
    given, rows, console.quiet = parser.parse_args(), [], True
    table = pd.read_csv(given.cohort / "scans.csv", dtype={"scan": str})[["scan", "hemorrhage"]]
    pool = table.groupby("hemorrhage").sample(frac=1 / 3, random_state=0)
    test = table.drop(pool.index).assign(fold="test")
    for draw in range(given.draws):
        for count in (20, 50, 100):
            local = pool.groupby("hemorrhage").sample(count // 2, random_state=draw)
            labels, out = (
                pd.concat([local.assign(fold="train"), test]),
                given.out / f"{count}-{draw}",
            )
            if not (out / "scans.csv").exists():
                ctmil.adapt(given.run, given.cohort / "scans", labels, out=out, seed=draw)
            heads = ctmil.load(out).config.adaptations[-1].heads
            rows.append({"local cases": count, **figures(out), "heads trained": heads})
            print(rows[-1], flush=True)
    rows.append({"local cases": 0, **figures(out / "unadapted"), "heads trained": False})
    print(pd.DataFrame(rows).groupby("local cases").mean().round(3).to_string())


if __name__ == "__main__":
    main()
