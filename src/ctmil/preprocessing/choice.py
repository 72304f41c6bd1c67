"""The windows are chosen for a cohort."""

from collections import Counter
from collections.abc import Sequence

from ctmil.config.settings import Preprocessing
from ctmil.config.windows import Window
from ctmil.errors import InputError
from ctmil.preprocessing.prepare import Recipe
from ctmil.scans import ScanSummary

_BY_ANATOMY = {
    "head": ("brain", "subdural", "bone"),
    "chest": ("lung", "abdomen", "bone"),
    "abdomen": ("abdomen", "lung", "bone"),
    "unknown": ("brain", "abdomen", "lung"),
}


def choose_recipe(settings: Preprocessing, scans: Sequence[ScanSummary]) -> Recipe:
    """The choice depends on pixels, and never on labels."""
    windows = settings.windows
    eight_bit = sum(not scan.hounsfield for scan in scans)
    if eight_bit and len(windows) > 1:
        raise InputError(
            f"{eight_bit} scans are 8-bit images, which hold one window and cannot give "
            f"{len(windows)}. Give --window once, with the window in which they were saved."
        )
    if 0 < eight_bit < len(scans) and not windows:
        raise InputError(
            f"{eight_bit} of the {len(scans)} scans are 8-bit images and the rest are in "
            "Hounsfield units. Name the window of the 8-bit ones with --window, so that all look "
            "alike."
        )
    if not eight_bit and not windows:
        anatomy = Counter(scan.anatomy for scan in scans).most_common(1)[0][0]
        by_anatomy = tuple(Window.model_validate(name) for name in _BY_ANATOMY[anatomy])
        default = settings.default_window
        if default and default.from_header:
            default = by_anatomy[0].model_copy(update={"from_header": True})
        windows = (default,) if default else by_anatomy
    return Recipe(**{**dict(settings), "windows": windows}, eight_bit=eight_bit > 0)


def describe_windows(recipe: Recipe) -> str:
    if not recipe.windows:
        return "The scans are 8-bit images, and are used as they are."
    return f"Window{'s' * (recipe.channels > 1)}: {'; '.join(map(str, recipe.windows))}."
