"""Times `read_scan` against SimpleITK on one DICOM series, uncompressed and JPEG lossless.

    pip install SimpleITK
    python benchmarks/reading.py [--slices 300] [--repeats 5] [--like SERIES_FOLDER]

Both readers start from the folder, and end with an array in Hounsfield units. The files are in the
page cache. `--like` repeats the files of a real series, whose headers are longer than a phantom's.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import numpy as np
import SimpleITK
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from ctmil.scans import AIR_HU, read_scan
from ctmil.scans.phantoms import make_phantom, write_dicom_series


def write_series(originals: list[Path], folder: Path, slices: int, *, compressed: bool) -> None:
    folder.mkdir()
    for index in range(slices):
        dataset = dcmread(originals[index % len(originals)])
        dataset.SOPInstanceUID = uid.generate_uid()
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        if compressed:
            frame = imagecodecs.jpeg8_encode(
                dataset.pixel_array.view(np.uint16), lossless=True, predictor=1, bitspersample=16
            )
            dataset.PixelData = encapsulate([frame])
            dataset["PixelData"].VR = "OB"
            dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
        dataset.save_as(folder / f"{index}.dcm", enforce_file_format=True)


def with_ctmil(folder: Path) -> np.ndarray:
    return read_scan(folder).pixels


def with_simpleitk(folder: Path) -> np.ndarray:
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return SimpleITK.GetArrayFromImage(reader.Execute())


def seconds(read: Callable[[Path], np.ndarray], folder: Path) -> float:
    start = time.perf_counter()
    read(folder)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slices", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--like", type=Path, help="a folder of uncompressed .dcm files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.like:
            originals = sorted(options.like.glob("*.dcm"))
        else:
            scan = make_phantom("chest", slices=8, size=512).scan
            originals = write_dicom_series(scan, Path(temporary, "phantom"))
        print(f"{options.slices} slices, median of {options.repeats}, ms per slice")
        print(f"{'':14}{'ctmil':>8}{'SimpleITK':>11}{'ratio':>7}")
        for name, compressed in (("uncompressed", False), ("JPEG lossless", True)):
            folder = Path(temporary, name)
            write_series(originals, folder, options.slices, compressed=compressed)
            if not np.array_equal(with_ctmil(folder), with_simpleitk(folder).clip(AIR_HU)):
                raise SystemExit(f"The readers disagree on the {name} series.")
            rounds = [
                [seconds(read, folder) for read in (with_ctmil, with_simpleitk)]
                for _ in range(options.repeats)
            ]
            ours, theirs = np.median(rounds, axis=0) * 1000 / options.slices
            print(f"{name:14}{ours:8.2f}{theirs:11.2f}{theirs / ours:6.1f}×")


if __name__ == "__main__":
    main()
