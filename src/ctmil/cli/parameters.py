"""Every argument and option, declared once for all the commands that take it."""

from inspect import Parameter
from pathlib import Path
from typing import Any

from typer import Argument, Option

from ctmil.config.grids import GRIDS
from ctmil.config.loading import PRESETS
from ctmil.config.windows import NAMED_WINDOWS

_TABLE, _SCANS = "Reading the table", "Reading the scans"
_REPORT = "The report and maps"
_METAVARS = {list[str]: "TEXT", str: "TEXT", Path: "PATH", int: "N", float: "NUMBER"}


def argument(name: str, help: str, required: bool = True) -> Parameter:
    default = Argument(... if required else None, help=help, metavar=name.upper())
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Path)


def option(
    name: str, kind: Any, help: str, default: Any = None, panel: str | None = None, flag: str = ""
) -> Parameter:
    flag = flag or f"--{name.replace('_', '-')}"
    declared = Option(default, flag, help=help, rich_help_panel=panel, metavar=_METAVARS.get(kind))
    return Parameter(name, Parameter.KEYWORD_ONLY, default=declared, annotation=kind)


RUN = argument("run", "The folder that train wrote, or a copy of its model folder.")
SCANS = argument(
    "scans",
    "A folder of scans (DICOM, NIfTI, NRRD, MetaImage, zips or image stacks), or one scan. "
    "Or your own embeddings: a folder of .npy files, or an .npz.",
)
LABELS = argument("labels", "A CSV, TSV or XLSX table with a row per patient, scan or slice.")
OUT = option("out", Path, "A new or empty folder.", ...)
SET = option("set", list[str], "KEY=VALUE: change one setting. May be repeated.")
SEED = option("seed", int, "Decides the folds and the training. 0 if not given.")
PRESET = option("preset", str, f"One of {', '.join(PRESETS)}.")
CONFIG = option("config", Path, "Settings in TOML, such as a run's config.toml.")
FOLD_COLUMN = option("fold_column", str, "The column that gives the folds.", panel=_TABLE)
SCAN_OPTIONS = [
    SET,
    option(
        "window",
        list[str],
        f"{', '.join(NAMED_WINDOWS)}, header or LEVEL/WIDTH; up to three in training. "
        "For 8-bit images, the window in which they were saved.",
        panel=_SCANS,
    ),
    option("series", str, "The series, by description, number, UID or file name.", panel=_SCANS),
    option(
        "offset",
        float,
        "Added to every scan's values to give Hounsfield units. 0 says that they already are.",
        panel=_SCANS,
    ),
    option("prewindowed", bool, "Accept volumes with values from 0 to 255.", False, _SCANS),
    option("with_scans", Path, "With embeddings: their scans, to show and audit.", panel=_SCANS),
]
LABEL_OPTIONS = [
    option("label", list[str], "The column to predict. May be repeated."),
    *SCAN_OPTIONS,
    option("skip_unreadable", bool, "Leave out scans that cannot be read.", False, _SCANS),
    *(
        option(f"{role}_column", str, f"The column that names the {role}.", panel=_TABLE)
        for role in ("scan", "slice", "patient")
    ),
    option(
        "slice_numbers",
        str,
        "What slice numbers are: instance (as a DICOM viewer shows them), index (from 0 at the "
        "feet) or file (as in the file names).",
        panel=_TABLE,
    ),
    option(
        "positive",
        list[str],
        "COLUMN=VALUE: the value that marks the finding. With one label, VALUE is enough. "
        "May be repeated.",
        panel=_TABLE,
    ),
    option("rename", list[str], "COLUMN=NAME: a target's name. May be repeated.", panel=_TABLE),
    option("unknown", list[str], "A code for unknown, such as 99. May be repeated.", panel=_TABLE),
    option("blank", str, "What an empty label stands for; otherwise it is unknown.", panel=_TABLE),
    option("sheet", str, "The sheet of a workbook.", panel=_TABLE),
    option("encoding", str, "The code page of a CSV file, such as cp1250.", panel=_TABLE),
]
OPTIONS = [*LABEL_OPTIONS, FOLD_COLUMN, CONFIG, SEED]
WITHIN = option("within", Path, "A folder of organ masks. Nothing outside them is looked at.")
TABLE = option("table", list[str], "A further table, joined by scan or patient. May be repeated.")
THRESHOLD = option(
    "threshold", str, "balanced (the default), sensitivity=0.95, specificity=0.9 or a probability."
)
TRAINING_OPTIONS = [
    *OPTIONS,
    TABLE,
    THRESHOLD,
    option("train_masks", Path, "A folder of lesion masks to learn from, for some scans or all."),
    option("train_boxes", Path, "A table, or a folder of XML files, of boxes to learn from."),
    WITHIN,
]
MAP_OPTIONS = [
    option("maps", list[str], "Save each scan's maps: any of png,nifti,dicom.", panel=_REPORT),
    option("colours", str, "The maps' colours, such as jet. inferno if not given.", panel=_REPORT),
    option("attention", bool, "With --maps, save the raw attention too.", False, _REPORT),
]
CONTRAST_OPTIONS = [
    option(
        "covariate",
        list[str],
        "A column, such as age, to predict from with and without the imaging. May be repeated.",
        panel=_REPORT,
    ),
    option(
        "against",
        list[str],
        "A finished run, or a column of a reader's answers, to compare with. May be repeated.",
        panel=_REPORT,
    ),
]
REPORT_OPTIONS = [
    *MAP_OPTIONS,
    *CONTRAST_OPTIONS,
    option(
        "describe",
        list[str],
        "A column for Table 1, with any cut points, as in Age=18,65. May be repeated.",
        panel=_REPORT,
    ),
    option("slice_labels", Path, "A table of slice labels, for evaluation only.", panel=_REPORT),
    option("masks", Path, "A folder of lesion masks, for evaluation only.", panel=_REPORT),
    option("boxes", Path, "A table or XML of lesion boxes, for evaluation only.", panel=_REPORT),
    option(
        "group",
        list[str],
        "A column to give figures by, or Age=18,65 to cut one. May be repeated.",
        panel=_REPORT,
    ),
    option("probe", list[str], "A column to audit as a shortcut. May be repeated.", panel=_REPORT),
]
REPORT = option("report", bool, "Write report.html, with a viewer.", False, _REPORT)
COMPARE_OPTIONS = [
    option("presets", list[str], "A preset to compare. May be repeated.", flag="--preset"),
    option("sweep", list[str], "KEY=A,B,C: one recipe for each value. May be repeated."),
    option("grid", str, f"One of {', '.join(GRIDS)}, or a TOML file."),
    option("learning_curve", bool, "Train on 25%, 50%, 75% and all of the patients.", False),
    option("seeds", int, "How many seeds each recipe gets. 3 if not given."),
    option("encoder", Path, "The output of pretrain, for a grid that needs one."),
]
