import numpy as np
import pytest

from ctmil import InputError, Scan
from ctmil.config.loading import load_settings
from ctmil.preprocessing.choice import choose_recipe
from ctmil.preprocessing.crop import CropTransform, Grid, Span
from ctmil.preprocessing.prepare import Recipe, apply_window
from ctmil.scans import summarise
from ctmil.scans.phantoms import make_phantom


def test_window_follows_its_formula():
    values = np.arange(-1024, 3000, dtype=np.int16)
    expected = 255 * np.clip((values + 475 + 1050 / 2) / 1050, 0, 1)
    assert np.abs(apply_window(values, -475, 1050) - expected).max() <= 0.501


def test_eight_bit_images_pass_through():
    pixels = np.random.default_rng(0).integers(256, size=(2, 64, 64), dtype=np.uint8)
    images = Recipe(size=64, eight_bit=True).prepare(Scan(pixels, False)).images
    assert np.array_equal(images[:, 0], pixels)


@pytest.mark.parametrize(("header", "grey"), [((100.0, 400.0), 102), (None, 191)])
def test_the_header_window_comes_first(header, grey):
    scan = Scan(np.full((1, 32, 32), 60, np.int16), True, header_window=header)
    assert (Recipe(windows=["header"], size=32).prepare(scan).images == grey).all()


@pytest.mark.parametrize(
    ("anatomy", "preset", "level"),
    [
        ("head", "quick", 40),
        ("chest", "quick", -600),
        ("head", "hlfsrnn", -475),
        ("chest", "patch-mil", -600),
    ],
)
def test_windows_are_chosen_from_the_preset_or_the_anatomy(anatomy, preset, level):
    scans = [summarise(make_phantom(anatomy).scan)]
    assert choose_recipe(load_settings(preset).preprocessing, scans).windows[0].level == level


def test_a_presets_window_is_not_taken_for_that_of_eight_bit_images():
    images = summarise(Scan(np.zeros((1, 32, 32), np.uint8), False))
    settings = load_settings("hlfsrnn").preprocessing
    assert choose_recipe(settings, [images]).windows == ()
    with pytest.raises(InputError, match="--window"):
        choose_recipe(settings, [images, summarise(make_phantom().scan)])


@pytest.mark.parametrize("options", [{}, {"crop": True}, {"field_of_view_mm": 150}])
def test_a_spot_comes_back_to_its_place_and_circles_stay_round(options):
    rows, columns = np.mgrid[:70, :180]
    pixels = np.where(np.hypot((rows - 32) * 2, columns - 100) < 50, 0, -1000).astype(np.int16)
    pixels[np.hypot((rows - 25) * 2, columns - 120) < 3] = 1000
    scan = Scan(pixels[None], True, pixel_spacing_mm=(2.0, 1.0))
    prepared = Recipe(windows=["0/2000"], size=64, **options).prepare(scan)
    image = prepared.images[:, 0].astype(np.float32)
    peak = prepared.transform.peaks(image, Grid(0.5 / 64, 1 / 64))[0]
    assert np.abs(peak - (25, 120)).max() <= 2
    height, width = np.ptp(np.argwhere(image[0] > 64), axis=0)
    assert abs(height - width) <= 2
    assert (height > 58) == ("crop" in options)


def test_peaks_are_the_hottest_pixels_of_the_whole_map():
    rng = np.random.default_rng(0)
    for _ in range(40):
        spans = [Span(*map(int, rng.integers((-20, 60, 40), (20, 120, 130)))) for _ in range(2)]
        transform, grid = CropTransform(*spans), Grid(rng.uniform(0, 1 / 8), 1 / 8)
        maps = rng.random((3, 8, 8), np.float32)
        for whole, peak in zip(
            transform.to_scan(maps, grid), transform.peaks(maps, grid), strict=True
        ):
            assert whole[tuple(peak)] == pytest.approx(whole.max(), abs=1e-6)
