"""A task holds what a kind of target means, from its labels to its loss and calibration."""

from ctmil.tasks.calibration import Calibration, Sample
from ctmil.tasks.classification import task_for
from ctmil.tasks.task import TOP_SLICES, Labels, Task, Tasks

__all__ = ["TOP_SLICES", "Calibration", "Labels", "Sample", "Task", "Tasks", "task_for"]
