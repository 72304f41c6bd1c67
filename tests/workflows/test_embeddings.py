"""The user's own embeddings in place of scans."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import ctmil
from ctmil.config.loading import load_settings
from tests.pages import follow
from tests.tiny import TINY, write_squares, write_table

FAST = {"validation.folds": 3, "validation.inner_folds": 3, "validation.members": 1}
KINDS = np.arange(60) % 2


def planted(kinds, cells=(), seed=0):
    """Noise, where slice `number % 5` of each positive scan stands out, in its last cell."""
    rng, arrays = np.random.default_rng(seed), {}
    for number, kind in enumerate(kinds):
        values = rng.normal(100, 1, (5 + number % 3, *cells, 16))
        values[(number % 5, *[-1] * len(cells))][:4] += 4 * kind
        arrays[f"{number:03}"] = values
    return arrays


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("t") / "t.csv", scan=list(planted(KINDS)), y=KINDS)


@pytest.fixture(scope="module")
def run(labels, tmp_path_factory):
    return ctmil.train(planted(KINDS), labels, out=tmp_path_factory.mktemp("run"), set=FAST)


def test_a_signal_in_one_slice_is_found(run):
    assert roc_auc_score(KINDS, run.scans["probability"]) > 0.95
    top = run.slices.loc[run.slices.groupby("scan")["score"].idxmax(), "slice"].to_numpy()
    assert np.mean((top == np.arange(60) % 5)[KINDS == 1]) > 0.9
    assert run.slices["peak_row"].isna().all()


def test_an_offset_changes_nothing(labels, tmp_path):
    def scores(offset):
        arrays = {name: values + offset for name, values in planted(KINDS).items()}
        settings = FAST | {"hardware.precision": "float32"}
        return ctmil.train(arrays, labels, out=tmp_path / str(offset), set=settings).slices["score"]

    np.testing.assert_allclose(scores(10_000), scores(-100), atol=0.01)


def test_shuffled_labels_give_chance(tmp_path):
    arrays, aurocs = planted(KINDS), []
    options = {"sweep": "network.pooling=attention,max", "seeds": 1, "set": FAST}
    for seed in range(3):
        kinds = np.random.default_rng(seed).permutation(KINDS)
        labels = write_table(tmp_path / "t.csv", scan=list(arrays), y=kinds)
        table = ctmil.compare(arrays, labels, out=tmp_path / str(seed), **options).table
        aurocs += table["auroc"].tolist()
    assert len(aurocs) == 6 and 0.38 < np.mean(aurocs) < 0.62


def test_the_report_claims_nothing_about_pixels(run):
    page = run.report.read_text()
    assert "Each slice was given as 16 features, and the slices were pooled" in page
    assert run.metrics["audit"]["probes"] == ["slice count"]
    for claim in ("outside the body", "resampled", "trunk", "mirror", '#cases"'):
        assert claim not in page


def test_the_model_takes_new_embeddings_in_every_form(run, labels, tmp_path):
    arrays = planted(KINDS, seed=1)
    np.savez(tmp_path / "all.npz", **arrays)
    (tmp_path / "each").mkdir()
    for name, values in arrays.items():
        np.save(tmp_path / "each" / name, values)
    model = ctmil.load(run.out)
    expected = [model.predict(torch.from_numpy(a)).probabilities["y"] for a in arrays.values()]
    assert roc_auc_score(KINDS, expected) > 0.95
    assert model.predict(tmp_path / "each" / "001.npy").probabilities["y"] == expected[1]
    for result in (
        ctmil.predict(run.out, tmp_path / "all.npz", out=tmp_path / "p"),
        ctmil.evaluate(run.out, tmp_path / "each", labels, out=tmp_path / "e"),
    ):
        assert result.scans["probability"].tolist() == expected and not result.warnings
    mixed = {"seen": planted(KINDS)["000"], "narrow": np.ones((3, 15))}
    result = ctmil.predict(run.out, mixed, out=tmp_path / "m")
    assert result.warnings == {"seen": "in the training set"}
    assert "16 features, not embeddings of 15" in result.failures["narrow"]
    with pytest.raises(ctmil.InputError, match="holds other work"):
        ctmil.predict(run.out, mixed | {"seen": arrays["000"]}, out=tmp_path / "m")


def test_the_wrong_kind_of_input_is_refused(run, tiny_run, phantoms, labels, tmp_path):
    out, scans = tmp_path / "out", (phantoms.scans, phantoms.scan_labels)
    for call, message in [
        (lambda: ctmil.load(run.out).predict(phantoms.scans / "head001"), "features, not scans"),
        (lambda: ctmil.evaluate(run.out, *scans, label="lesion", out=out), "features, not scans"),
        (lambda: ctmil.load(run.out).predict(np.ones((3, 2, 2, 16))), "not embeddings of 2×2"),
        (lambda: ctmil.load(tiny_run.out).predict(np.ones((3, 16))), "takes scans"),
        (lambda: ctmil.export(run.out, out=out), "starts from images"),
        (lambda: ctmil.train(planted(KINDS), labels, out=out, maps="png"), "--with-scans"),
        (lambda: ctmil.train(*scans, out=out, with_scans=phantoms.scans), "holds none"),
    ]:
        with pytest.raises(ctmil.InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array([[1] * 16, [np.nan] * 16]), "slice 1 of the embeddings holds nan"),
        (np.full((3, 16), 1e300), "holds 1e+300"),
        (np.ones((3, 17)), "17 features in '007'"),
        ([[1, 2], [3]], "same width"),
        (np.ones(16), "shape (16,)"),
        (np.ones((3, 8, 16)), "shape (3, 8, 16)"),
        (np.ones((0, 16)), "shape (0, 16)"),
        (None, "shape (0,)"),
    ],
)
def test_a_bad_array_is_named(values, message, labels):
    (error,) = ctmil.check(planted(KINDS) | {"007": values}, labels).errors
    assert message in error and "007" in error


def test_a_pickle_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save(tmp_path / "a.npy", np.array([[Trap()]]))
    np.savez(tmp_path / "a.npz", a=np.array([[Trap()]]))
    assert "not an array of numbers" in ctmil.check(tmp_path / "a.npy").errors[0]
    with pytest.raises(ctmil.InputError, match="not an array of numbers"):
        ctmil.check(tmp_path / "a.npz")
    assert not (tmp_path / "sprung").exists()


def test_identical_arrays_are_one_patient(labels):
    arrays = planted(KINDS)
    arrays["002"] = np.asfortranarray(arrays["000"], np.float32)
    cases = ctmil.check(arrays, labels).cohort.cases
    assert cases[0].patient == cases[2].patient and len({case.patient for case in cases}) == 59


def test_slice_labels_and_cells(tmp_path):
    arrays = planted(KINDS[:20], cells=(2, 3))
    rows = [
        (name, index, int(number % 2 and index == number % 5))
        for number, name in enumerate(arrays)
        for index in range(len(arrays[name]))
    ]
    labels = tmp_path / "t.csv"
    pd.DataFrame(rows, columns=["scan", "slice", "y"]).to_csv(labels, index=False)
    slices = ctmil.train(arrays, labels, out=tmp_path / "run", set=FAST).slices
    assert roc_auc_score([row[2] for row in rows], slices["probability"]) > 0.95
    peaks = slices.loc[slices["label"] == 1, ["peak_row", "peak_column"]]
    assert (peaks == [1, 2]).all(axis=1).mean() >= 0.9
    short, padded = (arrays | {"000": np.ones((count, 2, 3, 16))} for count in (4, 6))
    assert "'000' has no slice 4" in ctmil.check(short, labels).errors[0]
    assert "more slices than the table" in " ".join(ctmil.check(padded, labels).remarks)


def test_scans_must_match_their_embeddings(tmp_path):
    write_squares(tmp_path, [0, 1], slices=5)
    np.save(tmp_path / "stray.npy", np.ones((5, 16)))
    assert ctmil.check(tmp_path).cohort.embedding_shape is None
    (error,) = ctmil.check(planted([0, 1]), with_scans=tmp_path).errors
    assert "the scan has 5 slices, and its embeddings 6" in error
    with pytest.raises(ctmil.InputError, match=r"no scan, or several, for 1 name.*'002'"):
        ctmil.check(planted([0, 1, 0]), with_scans=tmp_path)


def test_the_manuals_example_runs_and_scans_add_the_viewer(phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").symlink_to(phantoms.scans)
    (tmp_path / "labels.csv").symlink_to(phantoms.scan_labels)
    changes = TINY | FAST
    monkeypatch.setattr(ctmil, "train", partial(ctmil.train, set=changes))
    follow("extending.md", "Your own embeddings", changes=changes)
    for name, expected in (("run", False), ("run-with-scans", True)):
        page = (tmp_path / name / "report.html").read_text()
        assert ('id="viewer-data"' in page) == ("pixels outside the body" in page) == expected
    assert len(pd.read_csv("predictions/scans.csv")) == 18


def test_a_setting_that_equals_the_presets_is_obeyed(labels, tmp_path):
    arrays, options = planted(KINDS), {"seeds": 1, "set": FAST | {"training.epochs": 1}}
    sweep = "training.learning_rate=0.003,0.01"
    ctmil.compare(arrays, labels, out=tmp_path / "rates", sweep=sweep, **options)
    configs = sorted(tmp_path.glob("rates/runs/*/*/config.toml"))
    assert [load_settings(config=c).training.learning_rate for c in configs] == [0.003, 0.01]
    with pytest.raises(ctmil.InputError, match="The detector needs"):
        ctmil.train(arrays, labels, out=tmp_path / "run", set={"network.pooling": "detector"})
    compared = ctmil.compare(
        arrays, labels, out=tmp_path / "p", preset=["auto", "quick"], **options
    )
    assert compared.table["recipe"].tolist() == ["auto", "quick"]
