"""The model card tells whoever is given the model folder what it is, and how it was tested."""

from collections.abc import Sequence

from ctmil.evaluation.results import Metrics
from ctmil.model import ModelConfig
from ctmil.report import verdict
from ctmil.report.methods import Methods
from ctmil.report.phrases import joined
from ctmil.report.tables import Table, clinical_tables, performance_tables
from ctmil.wording import markdown_table, markdown_text

CARD_FILE = "README.md"


def model_card(model: ModelConfig, methods: Methods, metrics: Metrics, cohort: Table) -> str:
    """It names no scan and no patient, since a model travels further than its run."""
    options = " --within ORGAN_MASKS" * model.preprocessing.within
    options += " --table COVARIATES" * (model.clinical is not None)
    audit = verdict.audit_lines(metrics.audit) if metrics.audit else []
    limits = [
        "This model is for research. It is no medical device, and must not guide anyone's care.",
        "The figures above say nothing of other hospitals, scanners or patients. Test the model on "
        "labelled scans of your own with ctmil evaluate before you rely on it.",
        *verdict.doubts(metrics)[:-1],
        *metrics.cautions,
        *audit,
    ]
    parts = [
        f"# Model card: {markdown_text(joined([target.name for target in model.targets]))}",
        _prose(methods.overview, methods.software),
        "## Use",
        f"```sh\nctmil predict THIS_FOLDER SCANS{options} --out predictions\n```",
        _prose(methods.series, methods.preparation, methods.threshold),
        "## Data",
        *_tables([cohort]),
        "## Method",
        _prose(methods.network, methods.origin, methods.fitting),
        _prose(methods.validation, methods.ensemble, methods.updating),
        _prose(methods.covariates, methods.blanks),
        "## Performance",
        *_tables([*performance_tables(metrics), *clinical_tables(metrics)]),
        "## Limits",
        "\n".join(f"- {markdown_text(line)}" for line in limits),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _prose(*sentences: str) -> str:
    return markdown_text(" ".join(sentences))


def _tables(tables: Sequence[Table]) -> list[str]:
    return [
        part
        for one in tables
        for part in (
            f"**{markdown_text(one.caption)}**",
            markdown_table([one.header, *one.rows]).rstrip(),
            markdown_text(one.note),
        )
    ]
