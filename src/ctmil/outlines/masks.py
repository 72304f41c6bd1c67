"""A folder of masks: pictures of slices, volumes and DICOM segmentations."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from ctmil.cohort import Case
from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.outlines.grids import onto_scan
from ctmil.outlines.naming import Naming
from ctmil.outlines.outline import Outlines, outline_slices
from ctmil.outlines.segmentation import Segmentation
from ctmil.scans import Scan, is_volume_file, read_label_volume
from ctmil.scans.limits import refusing
from ctmil.scans.names import stem
from ctmil.scans.outline import Mask, Outline

_PICTURES = (".png", ".bmp", ".tif", ".tiff")
_MASK_SUFFIX = re.compile(r"[_.-](mask|seg|segmentation|label)$", re.IGNORECASE)
_DAMAGED = "the mask is damaged"


@dataclass(frozen=True)
class _MaskFile:
    path: Path
    scan_names: tuple[str, ...]
    """The names that the path may give its scan, the likeliest first."""
    slice_name: str | None
    """Only a picture has one."""
    output: str | None


def read_masks(folder: Path, naming: Naming, reading: Reading, into: Outlines) -> None:
    files = [_parse(path, folder, naming) for path in _mask_paths(folder)]
    owners = naming.scans(name for file in files for name in file.scan_names)
    by_case, strays = defaultdict(list), []
    for file in files:
        fits = [owners[name] for name in file.scan_names if name in owners]
        if case := _drawn_on(file.path, naming) or next(iter(fits), None):
            by_case[case].append(file)
        else:
            strays.append(file.scan_names[0])
    into.remarks += naming.remark_on_strays(folder, strays, bool(by_case))

    pictures = [
        (case, file.slice_name, str(file.path))
        for case, own in by_case.items()
        for file in own
        if file.slice_name is not None
    ]
    indices = iter(naming.slice_indices(pictures, folder))
    for case, own in by_case.items():
        scan = cache(partial(case.read, reading))
        for file in own:
            with refusing(file.path, _DAMAGED):
                if file.slice_name is not None:
                    index, picture = next(indices), _read_picture(file.path, case)
                    found = [(index, one) for _, one in outline_slices(picture[None], file.output)]
                elif is_volume_file(file.path):
                    volume = read_label_volume(file.path)
                    found = list(
                        outline_slices(volume.values > 0, file.output)
                        if volume.values.shape == case.summary.shape
                        else onto_scan(
                            volume.values > 0, volume.geometry, scan(), file.output, file.path
                        )
                    )
                else:
                    found = list(_read_segments(file, scan(), naming))
            for index, outline in found:
                into.add(case, index, outline)


def _mask_paths(folder: Path) -> list[Path]:
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if is_volume_file(path) or path.suffix.lower() in (*_PICTURES, ".dcm")
        if path.is_file() and not path.name.startswith(".")
    ]
    if not paths:
        raise InputError(
            f"{folder}: no masks here. Give a folder of <scan>_<slice>.png, <scan>/<slice>.png, "
            "<scan>.nii.gz or DICOM SEG files."
        )
    return paths


def _parse(path: Path, folder: Path, naming: Naming) -> _MaskFile:
    """A folder or a volume that is named after a finding says which finding is outlined."""
    parts = [*path.relative_to(folder).parts[:-1], _MASK_SUFFIX.sub("", stem(path))]
    picture = path.suffix.lower() in _PICTURES
    # A class may be called 2, and so may a slice.
    words = parts[:-1] if picture or len(parts) == 1 else parts
    word = next((word for word in words if naming.output(word) and not word.isdigit()), None)
    output = naming.output(word) if word else None
    names = ["/".join(part for part in parts if part != word), "/".join(parts)]
    if not picture:
        # TotalSegmentator writes <scan>/<organ>.nii.gz.
        folders = [name.rpartition("/")[0] for name in names if "/" in name]
        return _MaskFile(path, (*names, *folders), None, output)
    places = [found for name in names if (found := re.fullmatch(r"(.+)[_/]([0-9.]+)", name))]
    if not places:
        raise InputError(f"{path}: the name gives no scan and slice. Name it <scan>_<slice>.png.")
    return _MaskFile(path, tuple(place[1] for place in places), places[0][2], output)


def _drawn_on(path: Path, naming: Naming) -> Case | None:
    """A DICOM segmentation names the slices on which it was drawn, whatever it is called."""
    if path.suffix.lower() != ".dcm":
        return None
    with refusing(path, _DAMAGED):
        uids = sorted(Segmentation(path).source_uids & naming.slices_by_uid.keys())
    return naming.slices_by_uid[uids[0]][0] if uids else None


def _read_picture(path: Path, case: Case) -> Mask:
    with Image.open(path) as image:
        if image.size[::-1] != case.summary.shape[1:]:
            raise InputError(
                f"{path}: the mask has shape {image.size[::-1]}, where scan {case.name!r} needs "
                f"{case.summary.shape[1:]}. Save it on the scan's own grid."
            )
        if len(image.getbands()) == 1:
            return np.asarray(np.asarray(image) != 0)
        colours = np.asarray(image.convert("RGBA"))
    return np.asarray(colours[..., :3].any(axis=-1) & (colours[..., 3] > 0))


def _read_segments(file: _MaskFile, scan: Scan, naming: Naming) -> Iterator[tuple[int, Outline]]:
    for frame in Segmentation(file.path).frames():
        output = naming.output(frame.label) or file.output
        yield from onto_scan(frame.mask, frame.geometry, scan, output, file.path)
