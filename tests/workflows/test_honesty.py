"""The points of "honest by construction", through the public functions."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

import ctmil
from ctmil.methods.dense.method import DenseMethod
from ctmil.runtime.cache import cache_root
from tests.tiny import TINY, write_squares, write_table

PAPERS = {"validation.members": 1, "network.width": 16, "training.learning_rate": 1e-3}


def with_folds(path, out, flip=None):
    table = pd.read_csv(path)
    positive = table.groupby("scan")["lesion"].max().sort_values(kind="stable")
    table["fold"] = table["scan"].map({scan: i % 3 for i, scan in enumerate(positive.index)})
    chosen = table["fold"] == flip
    table.loc[chosen, "lesion"] = table.loc[chosen, "lesion"].to_numpy()[::-1]
    table.loc[chosen.idxmax(), "lesion"] ^= chosen.any()
    table.to_csv(out, index=False)
    return out


@pytest.mark.parametrize(
    ("preset", "labels", "changes"),
    [
        ("auto", "scan_labels", {}),
        ("auto", "slice_labels", {}),
        ("auto", "slice_labels", {"trunk.frozen": False, "validation.members": 1}),
        ("quick", "scan_labels", {}),
        ("quick", "slice_labels", {}),
        ("quick", "slice_labels", {"network.pooling": "transformer"}),
        ("hlfsrnn", "scan_labels", PAPERS),
        ("hlfsrnn", "slice_labels", PAPERS),
        ("patch-mil", "scan_labels", PAPERS),
        (
            "patch-mil",
            "slice_labels",
            PAPERS
            | {
                "training.steps_per_epoch": 5,
                "pretraining.steps": 2,
                "pretraining.batch_patches": 4,
            },
        ),
    ],
)
def test_a_folds_labels_do_not_reach_its_predictions(preset, labels, changes, phantoms, tmp_path):
    one, other = (
        ctmil.train(
            phantoms.scans,
            with_folds(getattr(phantoms, labels), tmp_path / f"{flip}.csv", flip),
            out=tmp_path / str(flip),
            preset=preset,
            set=TINY | changes,
        )
        for flip in (None, 1)
    )
    held = one.scans["fold"] == 1
    assert not one.scans["label"].equals(other.scans["label"])
    columns = ["probability", "predicted", "threshold"]
    assert one.scans.loc[held, columns].equals(other.scans.loc[held, columns])
    assert not one.scans.loc[~held, columns].equals(other.scans.loc[~held, columns])
    rows = one.slices["scan"].isin(one.scans.loc[held, "scan"])
    assert one.slices[rows].drop(columns="label").equals(other.slices[rows].drop(columns="label"))
    assert 0 < ctmil.load(one.out).predict(phantoms.scans / "head001").probabilities["lesion"] < 1


def test_no_patient_is_on_two_sides_of_any_split(tmp_path, monkeypatch):
    names = write_squares(tmp_path / "scans", [0, 0, 1, 1] * 6)
    shutil.copytree(tmp_path / "scans" / "000", tmp_path / "scans" / "copy")
    patients = [f"p{number // 2}" for number in range(24)]
    labels = write_table(
        tmp_path / "t.csv",
        scan=[*names, "copy"],
        patient=[*patients, "q"],
        y=[0, 0, 1, 1] * 6 + [0],
    )
    owner, splits = dict(zip(names, patients, strict=True), copy="p0"), []
    fit = DenseMethod.fit

    def spy(method, member, data, trainer):
        splits.append([{owner[c.name] for c in part} for part in (data.training, data.validation)])
        return fit(method, member, data, trainer)

    monkeypatch.setattr(DenseMethod, "fit", spy)
    # With one thread the members start in order, which tells the spy whose fold each is.
    monkeypatch.setattr("torch.get_num_threads", lambda: 1)
    scans = ctmil.train(tmp_path / "scans", labels, out=tmp_path / "run", set=TINY).scans
    assert len(splits) == 6
    for index, (training, validation) in enumerate(splits):
        scored = set(scans.loc[scans["fold"] == index // 2, "scan"].map(owner))
        assert (
            len(training | validation | scored)
            == len(training) + len(validation) + len(scored)
            == 12
        )


def test_a_fold_does_not_shape_the_scaling_or_pretraining_of_its_own_networks(tmp_path):
    changes = TINY | {"pretraining.steps": 2, "pretraining.batch_patches": 4}
    kinds, results = [0, 1] * 6, []
    for run in ("a", "b"):
        names = write_squares(tmp_path / run, kinds)
        if run == "b":
            shutil.rmtree(tmp_path / run / "000")
            write_squares(tmp_path / run, [2], seed=5)
        labels = write_table(tmp_path / "t.csv", scan=names, y=kinds, fold=[0, 1, 2] * 4)
        scans = ctmil.train(tmp_path / run, labels, out=tmp_path / f"{run}-out", set=changes).scans
        results.append(scans["probability"])
    assert (results[0] == results[1]).tolist() == [n > 0 and n % 3 == 0 for n in range(12)]


def test_real_labels_are_learned_and_shuffled_labels_give_chance(tmp_path):
    kinds = np.array([0, 1] * 30)
    names = write_squares(tmp_path / "scans", kinds, slices=2)

    def auroc(labels, name):
        table = write_table(tmp_path / "t.csv", scan=names, y=labels)
        scans = ctmil.train(tmp_path / "scans", table, out=tmp_path / name, set=TINY).scans
        return reference.roc_auc_score(scans["label"], scans["probability"])

    shuffled = [auroc(np.random.default_rng(n).permutation(kinds), str(n)) for n in range(4)]
    assert auroc(kinds, "real") > 0.95
    assert 0.35 < np.mean(shuffled) < 0.62


def test_the_config_repeats_the_run_with_an_empty_cache(tiny_run, phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    options = {"config": tiny_run.out / "config.toml"}
    for name in ("cold", "damaged"):
        again = ctmil.train(phantoms.scans, phantoms.scan_labels, out=tmp_path / name, **options)
        for file in ("scans.csv", "slices.csv", "config.toml", "model/weights.safetensors"):
            assert (again.out / file).read_bytes() == (tiny_run.out / file).read_bytes()
        for entry in cache_root().glob("*/*"):
            entry.write_bytes(entry.read_bytes()[:-3] + b"xyz")
    other = ctmil.train(phantoms.scans, phantoms.scan_labels, out=tmp_path / "s", seed=1, **options)
    assert not other.scans["probability"].equals(tiny_run.scans["probability"])


def test_chunks_and_precision_change_only_rounding(tiny_run, phantoms):
    exact, chunked, half = (
        ctmil.load(tiny_run.out, set={"hardware": hardware}).predict(phantoms.scans / "head002")
        for hardware in (
            {"precision": "float32"},
            {"precision": "float32", "chunk_slices": 1},
            {"precision": "bfloat16"},
        )
    )
    np.testing.assert_allclose(chunked.maps(), exact.maps(), atol=1e-4)
    assert half.probabilities == pytest.approx(exact.probabilities, abs=0.02)


def test_every_figure_can_be_recomputed_from_the_files(phantoms, tmp_path):
    result = ctmil.train(phantoms.scans, phantoms.slice_labels, out=tmp_path / "run", set=TINY)
    scans, slices = (pd.read_csv(result.out / name) for name in ("scans.csv", "slices.csv"))
    slices["fold"] = slices["scan"].map(scans.set_index("scan")["fold"])
    for level, table in (("scan", scans), ("slice", slices)):
        figures = result.metrics["targets"]["lesion"][level]
        for rows, stated in (
            (table, figures["pooled"]),
            (table[table.fold == 2], figures["folds"]["2"]),
        ):
            y, p, called = rows["label"], rows["probability"], rows["predicted"]
            assert {name: figure["value"] for name, figure in stated.items()} == pytest.approx(
                {
                    "auroc": reference.roc_auc_score(y, p),
                    "average_precision": reference.average_precision_score(y, p),
                    "accuracy": reference.accuracy_score(y, called),
                    "balanced_accuracy": reference.balanced_accuracy_score(y, called),
                    "sensitivity": reference.recall_score(y, called),
                    "specificity": reference.recall_score(y, called, pos_label=0),
                    "precision": reference.precision_score(y, called) if called.any() else None,
                    "npv": None
                    if called.all()
                    else reference.precision_score(y, called, pos_label=0),
                    "f1": reference.f1_score(y, called),
                    "brier": reference.brier_score_loss(y, p),
                }
            )
