"""These functions say in plain words what a run's figures come to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import pandas as pd

from ctmil.config.inputs import Target
from ctmil.config.threshold import BALANCED, Threshold
from ctmil.evaluation.intervals import Estimate
from ctmil.evaluation.performance import thresholds
from ctmil.evaluation.probes import OUTSIDE
from ctmil.evaluation.results import Audit, Baseline, Localisation, Metrics, Performance
from ctmil.report.phrases import figure, in_sentence, joined, tested
from ctmil.wording import counted

RULES = {
    "model": "The model",
    "middle": "Closeness to the middle slice",
    "usual_height": "Closeness to the usual height",
    "image_centre": "The centre of the image",
    "random_pixel": "A pixel at random",
}
_PROMISING_AUROC = 0.7


@dataclass(frozen=True)
class Headline:
    target: str
    measure: str
    estimate: Estimate
    baselines: list[tuple[str, Estimate]]
    sentences: list[str]
    answers: Sequence[str] = ()
    """Each answers an option, and has a paragraph of its own."""


def headlines(metrics: Metrics, targets: Sequence[Target]) -> list[Headline]:
    """Gives one for each target, or for each of its classes where they have no figures together."""
    figures, found = metrics.targets, []
    for target in targets:
        if target.name in figures:
            found.append(_headline(target.name, target.outputs, metrics))
        else:
            found += [_headline(one, [one], metrics) for one in target.outputs if one in figures]
    return [replace(one, answers=_asked_for(one.target, metrics)) for one in found]


def doubts(metrics: Metrics) -> list[str]:
    """Names each target that does not beat chance or slice position, and says what would help."""
    lines, failing = [], []
    for name, levels in metrics.targets.items():
        auroc = next(iter(levels.values())).pooled["auroc"]
        within, position = _within_scans(metrics.localisation.get(name))
        if auroc.low is not None and auroc.low <= 0.5:
            shown = f"is better than chance: its AUROC is {figure(auroc)}"
            failing.append((auroc.value or 0) < _PROMISING_AUROC)
        elif within.low is not None and within.low <= position:
            shown = (
                "finds the slices better than slice position does: within a scan its AUROC is "
                f"{figure(within)}, and position alone gives {position:.2f}"
            )
            failing.append((within.value or 0) <= position)
        else:
            continue
        lines.append(f"{name}: These data do not show that the model {shown}.")
    if not lines:
        return []
    if not any(failing):
        return [*lines, "The figures are promising but uncertain, so more patients would help."]
    if metrics.histories is None:
        return [*lines, "Training on labelled scans from this source would help."]
    by_slice = any("slice" in levels for levels in metrics.targets.values())
    more = "Labels for more patients" if by_slice else "Slice labels and more patients"
    check = "First see on the sheet from `ctmil check` that the window shows the finding."
    return [*lines, f"{check} {more} would help most."]


def audit_lines(audit: Audit) -> list[str]:
    """Names each shortcut, and then what was probed and what could not be."""
    lines = [
        f"{flag.target} can be predicted from the {flag.probe} alone: AUROC {figure(flag.auroc)}."
        for flag in audit.flagged
    ]
    limits = [one.flagged_above for one in audit.targets.values() if one.flagged_above is not None]
    if not limits:
        lines.append("No shortcut was looked for: that takes both classes, and scans that differ.")
    elif max(limits) >= 1 and not lines:
        lines.append("There are too few patients for the audit to tell a shortcut from chance.")
    elif not lines:
        patients = max(one.patients for one in audit.targets.values())
        lines.append(
            f"No shortcut was found in the {joined(audit.tested, 'or')}. With {patients:,} "
            f"patients, the audit can only detect one with an AUROC above {max(limits):.2f}."
        )
    if limits and (skipped := [name for name, one in audit.targets.items() if not one.probes]):
        lines.append(f"{joined(skipped)} could not be audited.")
    if OUTSIDE in audit.unknown:
        lines.append("Without the scans, their headers and pixels could not be probed.")
    elif audit.unknown:
        lines.append(f"These were unknown, and could not be probed: {joined(audit.unknown)}.")
    return lines


def summary_lines(metrics: Metrics) -> list[str]:
    """Gives the terminal the audit, what age and sex achieve, and the localisation."""
    if not metrics.audit:
        return []
    flags = len(metrics.audit.flagged)
    lines = ["Shortcut: " * (i < flags) + line for i, line in enumerate(audit_lines(metrics.audit))]
    for name in metrics.targets:
        known = metrics.baselines[name].demographics if name in metrics.baselines else {}
        known = {} if name in metrics.clinical else known
        if parts := [f"{figure(auroc)} from {what}" for what, auroc in known.items()]:
            lines.append(f"{name}: Without the scan, the AUROC is {joined(parts)}.")
        sentences = [*_locating(metrics.localisation.get(name)), *_asked_for(name, metrics)]
        lines += [f"{name}: {sentence}" for sentence in sentences]
    if development := metrics.development:
        lines.append(
            "These figures are those of the locked test set alone. The model was developed on "
            f"{counted(development.scans, 'other scan')}."
        )
    return lines


def threshold_lines(metrics: Metrics) -> list[str]:
    """States the thresholds in one line for scans and one for slices."""
    lines = []
    for level in (metrics.unit, "slice"):
        found = {name: levels[level] for name, levels in metrics.targets.items() if level in levels}
        parts = [
            f"{name} {_threshold(one)}" for name, one in found.items() if one.threshold is not None
        ]
        lines += [f"Threshold for a positive {level}: {', '.join(parts)}."] * bool(parts)
    return lines


def decision_rows(scans: pd.DataFrame) -> list[list[str]]:
    """Gives each target's name, scans, predicted positives and threshold."""
    return [
        [
            name,
            str(len(rows)),
            str(int(rows["predicted"].sum())),
            cut_off(thresholds(rows)[0]) if "threshold" in rows else "not recorded",
        ]
        for name, rows in scans.groupby("target", sort=False)
    ]


def cut_off(threshold: float | None) -> str:
    if threshold is None:
        return "likeliest class"
    return f"{threshold:.2f}" if threshold >= 0.01 else f"{threshold:.1g}"


def achieved(figures: Performance) -> str:
    """Says what the decisions achieved, as far as the data define it."""
    keys = ("sensitivity", "specificity", "precision", "npv")
    defined = (key for key in keys if figures.pooled[key].value is not None)
    return joined([f"{in_sentence(key)} {figure(figures.pooled[key])}" for key in defined])


def _asked_for(name: str, metrics: Metrics) -> list[str]:
    """Answers in a sentence each what --threshold, --covariate and --against asked."""
    sentences, figures = [], metrics.targets[name].get(metrics.unit)
    if metrics.threshold_rule not in (None, BALANCED) and figures and "npv" in figures.pooled:
        rule = Threshold.parse(metrics.threshold_rule or BALANCED)
        sentences.append(f"The threshold was {rule.phrase}. Here it gave {achieved(figures)}.")
    if (clinical := metrics.clinical.get(name)) and clinical.combined["auroc"].value is not None:
        sentences.append(
            f"From {joined(clinical.columns)} the AUROC is {figure(clinical.covariates['auroc'])}, "
            f"and with the imaging {figure(clinical.combined['auroc'])}: a difference of "
            f"{tested(clinical.differences['combined - covariates']['auroc'])}."
        )
    for rival, one in metrics.against.get(name, {}).items():
        wanted = (["auroc"], ["sensitivity", "specificity"], ["accuracy"])
        keys = next(keys for keys in wanted if keys[0] in one.difference)
        gaps = [
            f"{in_sentence(key)} differs by {tested(one.difference[key])}"
            for key in keys
            if one.difference[key].value is not None
        ]
        sentences += [f"Against {rival}, the model's {', and its '.join(gaps)}."] * bool(gaps)
    return sentences


def _headline(name: str, outputs: Sequence[str], metrics: Metrics) -> Headline:
    level, figures = next(iter(metrics.targets[name].items()))
    located, pooled = metrics.localisation.get(name, Localisation()), figures.pooled
    sentences = [*_deciding(level, figures), *_locating(located)]
    if pooled["auroc"].value is not None:
        rivals = _rivals([metrics.baselines[one] for one in outputs if one in metrics.baselines])
        if clinical := metrics.clinical.get(name):
            # Two estimates for age and sex, from different models, would only confuse.
            rivals = [
                ("Covariates alone", clinical.covariates["auroc"]),
                ("The model with the covariates", clinical.combined["auroc"]),
                *(one for one in rivals if not one[0].startswith(("Age", "Sex"))),
            ]
        return Headline(name, f"{level} AUROC", pooled["auroc"], rivals, sentences)
    sentences.insert(0, f"The {level}s are all of one class, so their AUROC is undefined.")
    others = {"peak on the lesion": located.hit_rate, "slice AUROC": located.pooled_auroc}
    for measure, by_rule in others.items():
        if by_rule and by_rule["model"].value is not None:
            rules = [(RULES[rule], one) for rule, one in by_rule.items() if rule != "model"]
            return Headline(name, measure, by_rule["model"], rules, sentences)
    defined = (k for k in ("sensitivity", "specificity") if pooled.get(k, Estimate()) != Estimate())
    measure = next(defined, "accuracy")
    return Headline(name, measure, pooled[measure], [], sentences)


def _rivals(baselines: Sequence[Baseline]) -> list[tuple[str, Estimate]]:
    """Lists what is had without the anatomy. For several classes it is the mean over them."""
    rivals: dict[str, list[Estimate]] = {}
    for one in baselines:
        if one.best_probe:
            which = f" ({one.best_probe.probe})" * (len(baselines) == 1)
            rivals.setdefault(f"Best without anatomy{which}", []).append(one.best_probe.auroc)
        for what, auroc in one.demographics.items():
            rivals.setdefault(f"{what.capitalize()} alone", []).append(auroc)
    found = [
        (name, each[0])
        if len(each) == 1
        else (f"{name} (mean over classes)", Estimate(fmean(one.value or 0 for one in each)))
        for name, each in rivals.items()
        if len(each) == len(baselines)
    ]
    return [*found, ("Chance", Estimate(0.5))]


def _deciding(level: str, figures: Performance) -> list[str]:
    matrix = figures.confusion
    if len(matrix) > 2:
        right = sum(row[index] for index, row in enumerate(matrix))
        return [
            f"The likeliest class is right for {right:,} of {figures.count:,} {level}s. Always "
            f"naming the commonest class would give {max(map(sum, matrix)):,}."
        ]
    (cleared, alarms), (missed, found) = matrix
    parts = [
        f"{verb} {right:,} of {right + wrong:,} {kind} {level}s"
        for verb, right, wrong, kind in (
            ("finds", found, missed, "positive"),
            ("clears", cleared, alarms, "negative"),
        )
        if right + wrong
    ]
    start = "It" if figures.threshold is None else f"At a threshold of {_threshold(figures)}, it"
    return [f"{start} {' and '.join(parts)}."]


def _threshold(figures: Performance) -> str:
    by_fold = list(dict.fromkeys(map(cut_off, sorted(figures.fold_thresholds.values()))))
    spread = f" ({by_fold[0]} to {by_fold[-1]} by fold)" if len(by_fold) > 1 else ""
    return cut_off(figures.threshold) + spread


def _within_scans(located: Localisation | None) -> tuple[Estimate, float]:
    """Returns the model's AUROC within scans, and the best that slice position achieves."""
    by_rule = dict((located and located.within_scan_auroc) or {})
    model = by_rule.pop("model", Estimate())
    return model, max((one.value or 0 for one in by_rule.values()), default=0)


def _locating(located: Localisation | None) -> list[str]:
    sentences, (within, position) = [], _within_scans(located)
    if within.value is not None:
        sentences.append(
            f"Within a scan it ranks the slices with AUROC {figure(within)}; "
            f"slice position alone gives {position:.2f}."
        )
    if located and (hits := located.hit_rate):
        sentences.append(
            f"The map's peak is on the lesion in {hits['model'].value:.0%} of "
            f"{located.outlined_slices:,} outlined slices; the image's centre is in "
            f"{hits['image_centre'].value:.0%}."
        )
    return sentences
