"""Figures and lists are worded here as a paper would word them."""

from collections.abc import Sequence

from ctmil.evaluation.intervals import Difference, Estimate

MEASURES = {
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "PPV",
    "npv": "NPV",
    "f1": "F1",
    "accuracy": "Accuracy",
    "brier": "Brier score",
}


def in_sentence(measure: str) -> str:
    return words if (words := MEASURES[measure]).isupper() else words.lower()


def figure(estimate: Estimate) -> str:
    """It reads like `0.91 (0.83 to 0.97)`. A dash is a figure that the data cannot define."""
    if estimate.value is None:
        return "–"
    sign = "+" * isinstance(estimate, Difference)
    text = f"{estimate.value:{sign}z.2f}"
    if estimate.low is not None:
        text += f" ({estimate.low:z.2f} to {estimate.high:z.2f})"
    return text.replace("-", "−")


def p_value(difference: Difference) -> str:
    if (p := difference.p_value) is None:
        return "–"
    # Two decimals would turn 0.046 and 0.054 into the same 0.05.
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def tested(difference: Difference) -> str:
    """It reads like `+0.11 (0.02 to 0.20), p = 0.014`."""
    p = p_value(difference)
    return f"{figure(difference)}, p {p.replace('<', '< ') if '<' in p else f'= {p}'}"


def joined(names: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
