"""The Methods paragraph is written from the settings. Each method describes its own part."""

from importlib.metadata import version
from pathlib import Path

from ctmil.config.settings import OWN_PREFIX, Settings
from ctmil.evaluation.results import Metrics
from ctmil.methods import method_named
from ctmil.methods.method import Encoding, Method
from ctmil.model import ModelConfig
from ctmil.preprocessing.crop import WHOLE_SLICE
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.verdict import statistical_methods
from ctmil.scans.embeddings import describe_shape
from ctmil.wording import counted


def training_methods(model: ModelConfig, settings: Settings, metrics: Metrics) -> str:
    return " ".join(
        [
            f"A multiple-instance classifier for {_outputs(model)} was trained on "
            f"{_labels(model)} with ctmil {version('ctmil')} (preset {model.preset}, seed "
            f"{settings.seed}).",
            _preparation(model, model.preprocessing),
            _network(model),
            _origin(model, settings),
            _fitting(_method(model), settings, metrics),
            _validation(settings, metrics),
            statistical_methods(metrics),
        ]
    )


def external_methods(model: ModelConfig, recipe: Recipe, metrics: Metrics | None) -> str:
    networks = sum(len(fold.encoders) for fold in model.folds)
    scans = f" to {_scans(metrics)}" if metrics else ""
    sentences = [
        f"A multiple-instance classifier for {_outputs(model)}, trained on {_labels(model)} "
        f"(preset {model.preset}), was applied{scans} with ctmil {version('ctmil')}.",
        _preparation(model, recipe),
        _network(model),
        f"The model holds {counted(networks, 'network')} from {counted(len(model.folds), 'fold')}. "
        "Its calibration and threshold were fixed in training, and nothing was fitted to these "
        "scans.",
    ]
    return " ".join([*sentences, statistical_methods(metrics)] if metrics else sentences)


def _scans(metrics: Metrics) -> str:
    patients = f" of {counted(metrics.patients, 'patient')}" if metrics.patients_identified else ""
    return counted(metrics.scans, "scan") + patients


def _outputs(model: ModelConfig) -> str:
    return ", ".join(target.name for target in model.targets)


def _labels(model: ModelConfig) -> str:
    kinds = {"slice" if labelled else "scan" for labelled in model.slice_labelled}
    return f"{' and '.join(sorted(kinds))} labels"


def _origin(model: ModelConfig, settings: Settings) -> str:
    unchecked = "ctmil cannot tell whether {} had seen the scored patients."
    if model.embedding_shape:
        return unchecked.format("the encoder that made the embeddings")
    use = "kept frozen" if settings.trunk.frozen else "fine-tuned"
    if settings.trunk.own:
        return f"The trunk came with its weights, and was {use}; {unchecked.format('it')}"
    origins = {"pretrained": "pretrained weights", "random": "random weights"}
    weights = settings.trunk.weights
    origin = origins.get(weights, f"the weights in {Path(weights).name}")
    if steps := settings.pretraining.steps:
        origin += f", pre-trained with PCRL for {steps:,} steps on each fold's training patients"
    return f"The trunk started from {origin}, and was {use}."


def _preparation(model: ModelConfig, recipe: Recipe) -> str:
    if model.embedding_shape:
        return "The model saw no pixels, only embeddings that were computed outside ctmil."
    steps = ["taken as 8-bit images"]
    if recipe.windows:
        steps = [f"shown in the window{'s' * (recipe.channels > 1)} "]
        steps[0] += " and ".join(map(str, recipe.windows))
    if recipe.field_of_view_mm:
        steps.append(f"cut to a field of view of {recipe.field_of_view_mm:g} mm")
    elif recipe.crop:
        steps.append("cropped to the body")
    return f"Slices were {', '.join(steps)} and resampled to {recipe.size}×{recipe.size} pixels."


def _method(model: ModelConfig) -> Method:
    return method_named(model.method)(model.architecture)


def _network(model: ModelConfig) -> str:
    name, patch = model.trunk.name, model.trunk.patch_size
    trunk = f"a {name} trunk"
    if name.startswith(OWN_PREFIX):
        trunk = f"a custom trunk ({name.removeprefix(OWN_PREFIX)})"
    clause, cells = f"Each slice was encoded by {trunk}", "positions of the feature maps"
    if patch:
        clause, cells = f"Each {patch}×{patch} patch was encoded by {trunk}", "patches"
    if model.embedding_shape:
        clause = f"Each slice was given as {describe_shape(model.embedding_shape)}"
    cells = "slices" if model.grid == WHOLE_SLICE else cells
    encoding = Encoding(clause, cells, any(model.slice_labelled), model.smooth_slices)
    return _method(model).describe_network(encoding)


def _fitting(method: Method, settings: Settings, metrics: Metrics) -> str:
    training = settings.training
    details = [f"learning rate {training.learning_rate:g}", f"{training.schedule} schedule"]
    if training.trunk_rate_factor != 1 and not settings.trunk.frozen:
        details.append(f"×{training.trunk_rate_factor:g} for the trunk")
    if training.weight_decay:
        details.append(f"weight decay {training.weight_decay:g}")
    loss = f"{'class-weighted ' * training.class_weights}cross-entropy"
    counts = [len(history) for fold in (metrics.histories or {}).values() for history in fold]
    epochs = f"{min(counts)} to " * (min(counts) < max(counts)) + counted(max(counts), "epoch")
    if training.steps_per_epoch:
        epochs += f" of at most {training.steps_per_epoch:,} steps"
    if training.patience:
        epochs += f", stopping after {training.patience} without a gain"
    kept = "the last" if training.keep == "last" else "that with the least inner validation loss"
    sentences = [
        f"Adam ({', '.join(details)}) minimised the {loss} for {epochs}, and {kept} was kept.",
        method.describe_training(training),
        training.mirror * "Half of the steps saw mirror images.",
    ]
    return " ".join(filter(None, sentences))


def _validation(settings: Settings, metrics: Metrics) -> str:
    validation, column = settings.validation, settings.table.fold_column
    networks = max(map(len, (metrics.histories or {}).values()))
    apart = "no patient on both sides of a split"
    if not metrics.patients_identified:
        apart = "each scan whose patient was unknown counted as one patient"
    design = f"by {len(metrics.fold_names)}-fold cross-validation"
    if validation.test_fold is not None:
        design = f"as a fixed test set (fold {validation.test_fold})"
    folds = f"the folds taken from the column {column} and " if column else ""
    return (
        f"In all, {_scans(metrics)} were scored {design}, with {folds}{apart}. "
        f"Each fold's training patients were split again {validation.inner_folds} ways, and "
        f"{counted(networks, 'network')} trained, each leaving out another part; Platt "
        "scaling was fitted on the parts left out. A fold's threshold was the prevalence among its "
        "training patients."
    )
