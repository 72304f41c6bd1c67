"""Labels tables, their join with the scans, the checks before training, and patient folds."""

from ctmil.cohort.assembly import assemble
from ctmil.cohort.cases import Case, Cohort, Exclusion, Problem, Surveyed, output_spans
from ctmil.cohort.description import describe
from ctmil.cohort.folds import stratified_folds
from ctmil.cohort.labels import Labels, read_labels
from ctmil.cohort.names import match_names
from ctmil.cohort.slices import place_slices
from ctmil.cohort.table import TextTable, read_table

__all__ = [
    "Case",
    "Cohort",
    "Exclusion",
    "Labels",
    "Problem",
    "Surveyed",
    "TextTable",
    "assemble",
    "describe",
    "match_names",
    "output_spans",
    "place_slices",
    "read_labels",
    "read_table",
    "stratified_folds",
]
