from ctmil.evaluation.intervals import Floats as Floats
