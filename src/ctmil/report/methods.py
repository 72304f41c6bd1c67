"""The Methods paragraph is written from the settings. Each method describes its own part."""

import re
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path

from ctmil.config.settings import OWN_PREFIX, Settings
from ctmil.config.threshold import Threshold
from ctmil.evaluation.intervals import INTERVAL_METHOD
from ctmil.evaluation.results import Metrics
from ctmil.methods import method_named
from ctmil.methods.method import Encoding, Method
from ctmil.model import ModelConfig
from ctmil.preprocessing.crop import WHOLE_SLICE
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.phrases import joined
from ctmil.scans.embeddings import describe_shape
from ctmil.wording import counted


@dataclass(frozen=True, kw_only=True)
class Methods:
    """These are the parts of the paragraph, in order. The checklists quote them one by one."""

    overview: str
    corrections: str = ""
    series: str
    preparation: str
    network: str
    origin: str = ""
    fitting: str = ""
    validation: str
    ensemble: str
    threshold: str
    updating: str
    covariates: str
    blanks: str
    measures: str
    statistics: str
    software: str

    def __str__(self) -> str:
        return _sentences(*astuple(self))


def training_methods(model: ModelConfig, settings: Settings, metrics: Metrics) -> Methods:
    outlined = bool(settings.outlines.train_masks or settings.outlines.train_boxes)
    labels = _labels(model) + " and lesion outlines" * outlined
    return Methods(
        overview=f"A multiple-instance deep-learning model was trained on {labels} to predict "
        f"{_outputs(model)} from CT.",
        origin=_origin(model, settings),
        fitting=_fitting(_method(model), settings, metrics),
        validation=_validation(settings, metrics),
        covariates=_covariates(metrics, "In each training set, they were fitted"),
        software=_software(f"preset {model.preset}, random seed {settings.seed}"),
        **_shared(model, model.preprocessing, metrics),
    )


def external_methods(
    model: ModelConfig, recipe: Recipe, metrics: Metrics | None, note: str = ""
) -> Methods:
    """A `note` says what was fitted to these scans, if anything was."""
    scans = f" to {_scans(metrics)}" if metrics else ""
    return Methods(
        overview=f"A multiple-instance deep-learning model, trained on {_labels(model)} to predict "
        f"{_outputs(model)} from CT, was applied{scans}.",
        validation=note
        or "The weights, calibration and threshold came from training, and nothing was fitted to "
        "these scans.",
        covariates=_covariates(metrics, "They had been fitted in training,"),
        software=_software(f"preset {model.preset}"),
        **_shared(model, recipe, metrics),
    )


def _shared(model: ModelConfig, recipe: Recipe, metrics: Metrics | None) -> dict[str, str]:
    series = f"The series described as {model.series!r} was used." if model.series else ""
    together = "All scans of a patient were analysed together, as one bag of slices."
    return {
        "series": _sentences(series, together * model.by_patient),
        "preparation": _preparation(model, recipe),
        "network": _network(model),
        "ensemble": _ensemble(model),
        "threshold": _threshold(model),
        "updating": " ".join(
            f"The model was adapted to {counted(one.patients, 'local patient')} by recalibration"
            f"{' and further training of its heads' * one.heads}."
            for one in model.adaptations
        ),
        "blanks": "A missing number was given the training median and an indicator, and a missing "
        "category was a category of its own." * bool(metrics and metrics.clinical),
        "measures": _measures(metrics) if metrics else "",
        "statistics": _statistics(metrics) if metrics else "",
    }


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _scans(metrics: Metrics) -> str:
    patients = f" of {counted(metrics.patients, 'patient')}" if metrics.patients_identified else ""
    return counted(metrics.scans, "scan") + patients


def _outputs(model: ModelConfig) -> str:
    return joined([target.name for target in model.targets])


def _labels(model: ModelConfig) -> str:
    whole = "patient" if model.by_patient else "scan"
    kinds = {"slice" if labelled else whole for labelled in model.slice_labelled}
    return f"{' and '.join(f'{kind}-level' for kind in sorted(kinds))} labels"


def _software(settings: str) -> str:
    torch = version("torch").partition("+")[0]
    return f"The analysis used ctmil {version('ctmil')} ({settings}) with PyTorch {torch}."


def _origin(model: ModelConfig, settings: Settings) -> str:
    unchecked = "Whether {} had seen the evaluated patients was not checked."
    if model.embedding_shape:
        return unchecked.format("the encoder that made the embeddings")
    use = "kept frozen" if settings.trunk.frozen else "fine-tuned"
    if settings.trunk.own:
        return f"The backbone came with its weights, and was {use}. {unchecked.format('it')}"
    name, weights = model.trunk.name, settings.trunk.weights
    public = "weights pretrained on ImageNet" if "in1k" in name else "public pretrained weights"
    origins = {"pretrained": f"{public} (timm model {name})", "random": "random weights"}
    origin = origins.get(weights, f"the weights in {Path(weights).name}")
    if steps := settings.pretraining.steps:
        origin += f", pre-trained with PCRL for {steps:,} steps on each fold's training patients"
    return f"The backbone was initialised with {origin}, and was {use}."


def _preparation(model: ModelConfig, recipe: Recipe) -> str:
    if model.embedding_shape:
        return "The model saw no pixels, only embeddings that were computed beforehand."
    steps = ["read as 8-bit images"]
    if recipe.windows:
        windows = [
            "as in the DICOM header" if one.from_header else f"{one.level:g}/{one.width:g} HU"
            for one in recipe.windows
        ]
        steps = [f"windowed (level/width {joined(windows)})"]
    steps += ["masked outside the organ"] * recipe.within
    if recipe.field_of_view_mm:
        steps.append(f"cropped to a field of view of {recipe.field_of_view_mm:g} mm")
    elif recipe.crop:
        steps.append("cropped to the body")
    return f"Slices were {', '.join(steps)} and resampled to {recipe.size}×{recipe.size} pixels."


def _method(model: ModelConfig) -> Method:
    return method_named(model.method)(model.architecture)


def _network(model: ModelConfig) -> str:
    name, patch = model.trunk.name, model.trunk.patch_size
    backbone = f"a {re.sub(r'^resnet', 'ResNet-', name.partition('.')[0])} backbone"
    if name.startswith(OWN_PREFIX):
        backbone = f"a custom backbone ({name.removeprefix(OWN_PREFIX)})"
    clause, cells = f"Each slice was encoded by {backbone}", "positions of the feature maps"
    if patch:
        clause, cells = f"Each {patch}×{patch} patch was encoded by {backbone}", "patches"
    if model.embedding_shape:
        clause = f"Each slice was given as {describe_shape(model.embedding_shape)}"
    cells = "slices" if model.grid == WHOLE_SLICE else cells
    encoding = Encoding(clause, cells, any(model.slice_labelled), model.smooth_slices)
    return _method(model).describe_network(encoding)


def _fitting(method: Method, settings: Settings, metrics: Metrics) -> str:
    training = settings.training
    details = [f"learning rate {training.learning_rate:g}", f"{training.schedule} schedule"]
    if training.trunk_rate_factor != 1 and not settings.trunk.frozen:
        details.append(f"×{training.trunk_rate_factor:g} for the backbone")
    if training.weight_decay:
        details.append(f"weight decay {training.weight_decay:g}")
    loss = f"{'class-weighted ' * training.class_weights}cross-entropy"
    counts = [len(history) for fold in (metrics.histories or {}).values() for history in fold]
    epochs = f"{min(counts)} to " * (min(counts) < max(counts)) + counted(max(counts), "epoch")
    if training.steps_per_epoch:
        epochs += f" of at most {counted(training.steps_per_epoch, 'step')}"
    if training.patience:
        epochs += f", stopping after {training.patience} without improvement"
    kept = "last epoch" if training.keep == "last" else "epoch with the least inner validation loss"
    return _sentences(
        f"The {loss} was minimised with the Adam optimiser ({', '.join(details)}) for {epochs}, "
        f"and the weights of the {kept} were kept.",
        method.describe_training(training),
        training.mirror * "Images were flipped left to right in half of the steps.",
    )


def _validation(settings: Settings, metrics: Metrics) -> str:
    validation, apart = settings.validation, "split by patient"
    if not metrics.patients_identified:
        apart = "split by patient where the patient was known, and otherwise by scan"
    design = f"by {len(metrics.fold_names)}-fold cross-validation on {_scans(metrics)}"
    pooling = "The held-out predictions of all folds were pooled."
    if development := metrics.development:
        design = f"on a fixed test set of {_scans(metrics)}"
        pooling = (
            f"The model was developed on the other {counted(development.scans, 'scan')}, and the "
            "test set took no part in training, calibration or the choice of the threshold."
        )
    share = validation.training_share
    return _sentences(
        f"Performance was estimated {design}, with the data {apart}.",
        pooling,
        f"Only {share:.0%} of the training patients were used." * (share < 1),
        f"For inner validation, each training set was divided into {validation.inner_folds} parts, "
        "and each network left out one of them.",
    )


def _ensemble(model: ModelConfig) -> str:
    members, folds = max(len(fold.encoders) for fold in model.folds), len(model.folds)
    output = f"mean output of {members} networks" if members > 1 else "network's output"
    return _sentences(
        f"{'In each fold, the' if folds > 1 else 'The'} {output} was calibrated by Platt scaling "
        "on the inner validation patients.",
        f"The final model averages the probabilities and thresholds of the {folds} folds"
        f"{', with one network from each' * (members > 1 and model.ensemble != 'all')}."
        * (folds > 1),
    )


def _threshold(model: ModelConfig) -> str:
    rule, outputs = model.scan_rule, range(len(model.outputs))
    cut = [rule.threshold(output) is not None for output in outputs]
    phrase = Threshold.parse(model.threshold).phrase if model.threshold else "set in training"
    return _sentences(
        f"The decision threshold was {phrase}." * any(cut),
        "Among three or more classes, the most probable was predicted." * (not all(cut)),
    )


def _covariates(metrics: Metrics | None, when: str) -> str:
    if not metrics or not metrics.clinical:
        return ""
    columns = next(iter(metrics.clinical.values())).columns
    return (
        f"Two ridge logistic regressions predicted the outcome, one from {joined(columns)} and one "
        f"from these together with the log odds of the imaging model. {when} with the imaging "
        "model's inner validation predictions and a fixed penalty. Numbers were standardised."
    )


def _measures(metrics: Metrics) -> str:
    return _sentences(
        "Discrimination was measured by the area under the receiver operating characteristic "
        "curve (AUROC), and decisions by sensitivity, specificity and predictive values.",
        "Calibration was assessed by its slope and intercept, and clinical utility by decision "
        "curve analysis." * bool(metrics.operating),
    )


def _statistics(metrics: Metrics) -> str:
    rivals = list(dict.fromkeys(name for of in metrics.against.values() for name in of))
    probes = metrics.audit.tested if metrics.audit else []
    rate = metrics.audit.false_alarm_rate if metrics.audit else 0
    return _sentences(
        INTERVAL_METHOD,
        f"The model was compared with {joined(rivals)} on the cases that both had assessed."
        * bool(rivals),
        "Differences were paired by patient, and tested with two-sided z tests on the same "
        "variances, adjusted for small samples but not for multiple comparisons."
        * bool(rivals or metrics.clinical),
        f"To look for shortcuts, the label was predicted out of fold from the {joined(probes)}, "
        "each alone and with one scan per patient, and tested by max-T permutation at a "
        f"family-wise error rate of {rate:.0%}." * bool(probes),
    )
