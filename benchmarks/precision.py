"""How far bfloat16 moves a model's probabilities: python -m benchmarks.precision RUN SCANS"""

import sys

import numpy as np

import ctmil
from ctmil.scans import find_scans

if __name__ == "__main__":
    run, scans = sys.argv[1:]
    fast, exact = (ctmil.load(run, set={"hardware.precision": p}) for p in ("bfloat16", "float32"))
    of_scans, of_slices = [], []
    for source in find_scans(scans):
        scan = source.read()
        one, other = fast.predict(scan).finding(), exact.predict(scan).finding()
        of_scans.append(abs(one.probability - other.probability))
        of_slices.append(np.abs(one.slice_scores - other.slice_scores).max())
    print(f"Largest difference: {max(of_scans):.4f} by scan, {max(of_slices):.4f} by slice")
