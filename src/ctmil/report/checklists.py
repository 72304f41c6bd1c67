"""The run answers what it can of the reporting checklists, and leaves the rest to the author."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files

from ctmil.cohort import Cohort
from ctmil.evaluation.results import Metrics
from ctmil.report import verdict
from ctmil.report.characteristics import by_class, splits_of
from ctmil.report.flow import exclusion_counts
from ctmil.report.methods import Methods
from ctmil.report.phrases import figure, joined
from ctmil.wording import counted

_ELSEWHERE = "This belongs to the run that trained the model: see its checklists."
_MOST_TARGETS = 12


@dataclass(frozen=True)
class Item:
    number: str
    subject: str
    answer: str
    left_to_author: str


@dataclass(frozen=True)
class Checklist:
    name: str
    about: str
    items: list[Item]


def fill_checklists(
    methods: Methods, metrics: Metrics, cohort: Cohort, test_fold: int | None
) -> list[Checklist]:
    answers = {"": ""} | _of_methods(methods, metrics) | _of_data(cohort, test_fold)
    answers |= _of_results(metrics)
    text = files("ctmil.report").joinpath("checklists.toml").read_text(encoding="utf-8")
    return [
        Checklist(
            one["name"],
            one["about"],
            [Item(number, about, answers[key], rest) for number, about, key, rest in one["items"]],
        )
        for one in tomllib.loads(text)["checklist"]
    ]


def _of_methods(methods: Methods, metrics: Metrics) -> dict[str, str]:
    trained = metrics.histories is not None
    columns = next((one.columns for one in metrics.clinical.values()), [])
    apart = "No patient is on both sides of any split."
    if not metrics.patients_identified:
        apart = "The splits are by scan wherever nothing identified the patient."
    of_training = {
        "origin": methods.origin,
        "fitting": methods.fitting,
        "split": methods.validation,
        "apart": apart,
        "building": " ".join([methods.network, methods.fitting, methods.validation]),
        "selection": "This run used one set of settings, and chose nothing on the scored patients.",
        "internal": methods.validation,
        "imbalance": f"{methods.fitting} The outputs were then calibrated to the real prevalence.",
    }
    return {
        "technology": "The model is a deep multiple-instance classifier.",
        "goal": methods.overview,
        "preparation": methods.preparation,
        "transformations": f"{methods.preparation} {methods.covariates}",
        "predictors": f"The predictors were {joined(['the CT images', *columns])}.",
        "series": methods.series,
        "network": f"{methods.network} {methods.threshold}",
        "software": methods.software,
        "ensemble": methods.ensemble,
        "measures": methods.measures,
        "statistics": methods.statistics,
        "threshold": f"The output is a probability. {methods.threshold}",
        "updating": methods.updating or "The model was not updated.",
        "external": "This run has no external test." if trained else methods.validation,
        "missing": "A scan without any label was left out, and a blank label never counted as "
        "negative unless --blank said so. " + methods.blanks,
        "maps": "Each scan has a score for each slice and, where the model sees positions, a map.",
        "settings": "The training run's config.toml holds every setting. " + methods.software,
        "model": "The training run's folder model holds the weights, calibration and thresholds.",
        "input": "ctmil refuses a scan that it cannot read, and warns of one that is unlike the "
        "training scans.",
    } | (of_training if trained else dict.fromkeys(of_training, _ELSEWHERE))


def _of_data(cohort: Cohort, test_fold: int | None) -> dict[str, str]:
    target, sizes, events = cohort.targets[0], [], []
    for split, cases in splits_of(cohort, test_fold).items():
        patients = f" of {counted(len({case.patient for case in cases}), 'patient')}"
        where = f"The {split.lower()} set" if split else "The study"
        sizes.append(
            f"{where} had {counted(len(cases), 'scan')}{patients * cohort.patients_identified}."
        )
        classes = [f"{len(own):,} {name.lower()}" for name, own in by_class(target, cases).items()]
        events.append(f"{sizes[-1]} By {target.name}, the scans were {joined(classes)}.")
    excluded = f"Of the scans given, {joined(exclusion_counts(cohort))} were left out."
    excluded = excluded if cohort.exclusions else "No scan that was given was left out."
    return {
        "size": " ".join(sizes),
        "events": " ".join(events),
        "exclusions": excluded,
        "flow": " ".join([*events, excluded, "See the flow diagram in manuscript.html."]),
        "characteristics": "See Table 1 in manuscript.html.",
        "acquisition": "Table 1 in manuscript.html gives what the files record.",
        "outcome": f"The model predicts {joined([one.name for one in cohort.targets])}.",
    }


def _of_results(metrics: Metrics) -> dict[str, str]:
    found = {name: of[metrics.unit] for name, of in metrics.targets.items() if metrics.unit in of}
    found = dict(list(found.items())[:_MOST_TARGETS])
    discrimination = " ".join(
        f"For {name}, the AUROC was {figure(one.pooled['auroc'])}." for name, one in found.items()
    )
    accuracy = " ".join(
        f"For {name}, it gave {verdict.achieved(one)}."
        for name, one in found.items()
        if "npv" in one.pooled
    )
    errors = [
        f"For {name}, {one.count - sum(row[at] for at, row in enumerate(one.confusion)):,} of "
        f"{counted(one.count, metrics.unit)} were decided wrongly."
        for name, one in found.items()
    ]
    columns = list(dict.fromkeys(name for of in metrics.subgroups.values() for name in of))
    subgroups = f"The report gives the performance by {joined(columns)}." if columns else ""
    audit = verdict.audit_lines(metrics.audit) if metrics.audit else []
    doubts = verdict.doubts(metrics)[:-1]
    return {
        "discrimination": discrimination,
        "accuracy": accuracy,
        "performance": " ".join([discrimination, accuracy, subgroups]),
        "errors": " ".join([*errors, "The report's viewer shows the worst errors first."]),
        "subgroups": subgroups,
        "robustness": " ".join([*audit, subgroups]),
        "cautions": " ".join([*doubts, *metrics.cautions]),
    }
