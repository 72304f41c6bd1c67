import pytest

from ctmil import InputError
from ctmil.config.grids import list_variants
from ctmil.config.loading import PRESETS, load_settings, to_toml


def test_later_sources_override_earlier_ones(tmp_path):
    config = tmp_path / "c.toml"
    config.write_text('\ufeffpreset = "hlfsrnn"\n[training]\nepochs = 7\npatience = 2', "utf-8")
    settings = load_settings(None, config, ["training.epochs = 9", "trunk.frozen=True"])
    assert (settings.training.epochs, settings.training.patience) == (9, 2)
    assert settings.trunk.frozen and settings.network.lstm


@pytest.mark.parametrize("preset", PRESETS)
def test_saved_settings_come_back_whole(preset, tmp_path):
    changes = ["training.patience=", "preprocessing.windows=brain,-500/900", "table.positive=007"]
    settings = load_settings(preset, changes=changes)
    (tmp_path / "c.toml").write_text(to_toml(settings))
    assert load_settings(config=tmp_path / "c.toml") == settings
    assert settings.training.patience is None and settings.table.positive == "007"


@pytest.mark.parametrize("written", ["40/80", "40,80", " Brain ", "[40, 80]", '["brain"]'])
def test_ways_to_write_a_window(written):
    (window,) = load_settings(changes=[f"preprocessing.windows={written}"]).preprocessing.windows
    assert (window.level, window.width) == (40, 80)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ("training.epocs=3", "training.epochs"),
        ("epochs=3", "training.epochs"),
        ("training.epochs=0", "greater than 0"),
        ("training.learning_rate=nan", "finite"),
        ("training.epochs", "KEY=VALUE"),
        ("preprocessing.windows=brian", "'brain'"),
        ("preprocessing.windows=brain,bone,lung,abdomen", "at most 3"),
        ("trunk.patch_size=48", "multiple"),
        ("preset=qick", "'quick'"),
    ],
)
def test_bad_settings_get_advice(change, advice):
    with pytest.raises(InputError, match=advice):
        load_settings(changes=[change])


@pytest.mark.parametrize(
    ("grid", "rows"),
    [
        ("hlfsrnn-ablation", 4),
        ("hlfsrnn-hilo", 10),
        ("hlfsrnn-lstm", 9),
        ("hlfsrnn-trunks", 6),
        ("patch-mil", 7),
    ],
)
def test_each_row_of_a_papers_grid_is_another_valid_recipe(grid, rows):
    variants = list_variants([], [], grid, "encoder")
    assert len({load_settings(v.preset, changes=v.shared | v.own) for v in variants}) == rows


def test_sweeps_multiply():
    variants = list_variants(["quick,hlfsrnn"], ["network.pooling=mean,max"], None, None)
    assert [variant.name for variant in variants] == [
        f"{preset}, pooling={pooling}"
        for preset in ("quick", "hlfsrnn")
        for pooling in ("mean", "max")
    ]
