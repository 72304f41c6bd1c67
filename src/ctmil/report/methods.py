"""The methods paragraph, written from the settings."""

from importlib.metadata import version
from pathlib import Path

from ctmil.config.settings import OWN_PREFIX, Settings
from ctmil.evaluation.probes import OUTSIDE
from ctmil.model import Description
from ctmil.model.cells import WHOLE_SLICE
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.verdict import Json
from ctmil.scans.embeddings import describe_shape
from ctmil.wording import counted

_POOLINGS = {
    "attention": "gated attention (Ilse et al., 2018)",
    "mean": "their mean",
    "max": "their highest logit",
}


def training_methods(model: Description, recipe: Recipe, settings: Settings, metrics: Json) -> str:
    return " ".join(
        [
            f"A multiple-instance classifier for {_outputs(model)} was trained on "
            f"{_labels(model)} with ctmil {version('ctmil')} (preset {model.preset}, seed "
            f"{settings.seed}).",
            _preparation(model, recipe),
            _network(model),
            _origin(model, settings),
            _fitting(settings),
            _validation(settings, metrics),
            _statistics(metrics),
        ]
    )


def external_methods(model: Description, recipe: Recipe, settings: Settings, metrics: Json) -> str:
    networks = sum(len(fold.encoders) for fold in model.folds)
    scans = f" to {metrics['scans']:,} scans of {metrics['patients']:,} patients" if metrics else ""
    sentences = [
        f"A multiple-instance classifier for {_outputs(model)}, trained on {_labels(model)} "
        f"(preset {model.preset}), was applied{scans} with ctmil {version('ctmil')}.",
        _preparation(model, recipe),
        _network(model),
        f"The model holds {counted(networks, 'network')} from {counted(len(model.folds), 'fold')}. "
        "Its calibration and threshold were fixed in training, and nothing was fitted to these "
        "scans.",
    ]
    return " ".join([*sentences, _statistics(metrics)] if metrics else sentences)


def _outputs(model: Description) -> str:
    return ", ".join(target.column for target in model.targets)


def _labels(model: Description) -> str:
    kinds = {"slice" if labelled else "scan" for labelled in model.slice_labelled}
    return f"{' and '.join(sorted(kinds))} labels"


def _origin(model: Description, settings: Settings) -> str:
    unchecked = "ctmil cannot tell whether {} had seen the scored patients."
    if model.embedding_shape:
        return unchecked.format("the encoder that made the embeddings")
    use = "kept frozen" if settings.trunk.frozen else "fine-tuned"
    if model.trunk.own:
        return f"The trunk came with its weights, and was {use}; {unchecked.format('it')}"
    origins = {"pretrained": "pretrained weights", "random": "random weights"}
    weights = settings.trunk.weights
    origin = origins.get(weights, f"the weights in {Path(weights).name}")
    if steps := settings.pretraining.steps:
        origin += f", pre-trained with PCRL for {steps:,} steps on each fold's training patients"
    return f"The trunk started from {origin}, and was {use}."


def _trunk(model: Description) -> str:
    name = model.trunk.name
    return (
        f"a custom trunk ({name.removeprefix(OWN_PREFIX)})"
        if model.trunk.own
        else f"a {name} trunk"
    )


def _preparation(model: Description, recipe: Recipe) -> str:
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


def _network(model: Description) -> str:
    network, patch = model.network, model.trunk.patch_size
    if network.pooling == "detector":
        return _detector(model)
    unit = f"Each {patch}×{patch} patch" if patch else "Each slice"
    parts = [f"{unit} was encoded by {_trunk(model)}"]
    if model.embedding_shape:
        parts = [f"Each slice was given as {describe_shape(model.embedding_shape)}"]
    if network.hilo:
        parts.append(f"HiLo attention with {network.heads} heads")
    if network.lstm:
        parts.append(f"an LSTM over windows of {network.window_slices} slices")
    instances = "patches" if patch else "positions of the feature maps"
    if network.lstm or network.instance == "slice" or model.grid == WHOLE_SLICE:
        instances = "windows" if network.lstm else "slices"
    text = f"{', then '.join(parts)}, and the {instances} were pooled by "
    text += f"{_POOLINGS.get(network.pooling, network.pooling)}."
    if any(model.slice_labelled):
        text += " With slice labels, a scan's logit was the mean of its three highest slices'."
        if network.smooth_slices:
            text += (
                " Each slice's own logit was blended with its neighbours', by a weight chosen in "
                "inner validation."
            )
    return text


def _detector(model: Description) -> str:
    stage = "feature maps" if model.trunk.own else "last stage but one"
    text = (
        f"Each slice was encoded by {_trunk(model)}. From its {stage} and "
        "local histograms of grey values, a two-layer convolutional network gave a logit for each "
        "position."
    )
    if model.network.spotter:
        text += (
            " To these were added the logits of a small convolutional network on the pixels, "
            "trained only to outline synthetic lesions in training slices."
        )
    text += (
        " Positions were pooled by log-sum-exp within slices, and a scan's logit was the mean of "
        "its three highest slices'."
    )
    if model.network.overview:
        spread = " and its deviation between slices" * (model.format > 1)
        text += (
            f" A ridge regression on the scan's mean feature{spread} was added, with a weight "
            "chosen in inner validation."
        )
    return text + " Slice scores were blended with their neighbours'." * model.network.smooth_slices


def _fitting(settings: Settings) -> str:
    training = settings.training
    details = [f"learning rate {training.learning_rate:g}", f"{training.schedule} schedule"]
    if training.attention_rate_factor != 1 and settings.network.pooling == "attention":
        details.append(f"×{training.attention_rate_factor:g} for the attention")
    if training.trunk_rate_factor != 1 and not settings.trunk.frozen:
        details.append(f"×{training.trunk_rate_factor:g} for the trunk")
    if training.weight_decay:
        details.append(f"weight decay {training.weight_decay:g}")
    loss = f"{'class-weighted ' * training.class_weights}cross-entropy"
    epochs = f"{'up to ' * bool(training.patience)}{counted(training.epochs or 1, 'epoch')}"
    if training.steps_per_epoch:
        epochs += f" of at most {training.steps_per_epoch:,} steps"
    kept = "the last" if training.keep == "last" else "that with the least inner validation loss"
    text = f"Adam ({', '.join(details)}) minimised the {loss} for {epochs}, and {kept} was kept."
    if settings.network.pooling == "detector":
        text += (
            " Where a scan had no slice labels, all its slices counted as negative if it was "
            f"negative, and its highest-scoring {training.positive_share:.0%} as positive if not; "
            "its three highest slices had extra weight."
        )
        if training.planted_per_scan:
            text += " The two-layer network also learned to outline synthetic lesions."
    return text + " Half of the steps saw mirror images." * training.mirror


def _validation(settings: Settings, metrics: Json) -> str:
    validation, column = settings.validation, settings.table.fold_column
    scored = f"{metrics['scans']:,} scans of {metrics['patients']:,} patients"
    networks = max(map(len, metrics["histories"].values()))
    design = f"by {len(metrics['fold_names'])}-fold cross-validation"
    if validation.test_fold is not None:
        design = f"as a fixed test set (fold {validation.test_fold})"
    folds = f"the folds taken from the column {column} and " if column else ""
    return (
        f"In all, {scored} were scored {design}, with {folds}no patient on both sides of a split. "
        f"Each fold's training patients were split again {validation.inner_folds} ways, and "
        f"{counted(networks, 'network')} trained, each leaving out another part; Platt "
        "scaling and the threshold with the best balanced accuracy were fitted on the parts left "
        "out."
    )


def _statistics(metrics: Json) -> str:
    text = "Intervals are 95% percentile intervals from 1,000 bootstrap samples of the patients."
    if any(audited["probes"] for audited in metrics["audit"]["targets"].values()):
        probes = metrics["audit"]["probes"]
        sources = "each acquisition property and from the pixels outside the body"
        if OUTSIDE not in probes:
            sources = f"the {' and from the '.join(probes)}"
        text += (
            f" To look for shortcuts, the label was predicted out of fold from {sources}, "
            "with one scan per patient, and tested "
            "by max-T permutation at a family-wise error rate of "
            f"{metrics['audit']['false_alarm_rate']:.0%}."
        )
    return text
