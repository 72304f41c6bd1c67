import numpy as np
import pytest

from ctmil import InputError
from ctmil.config.loading import load_settings
from ctmil.config.threshold import Threshold


@pytest.mark.parametrize("count", [19, 40, 300])
def test_a_rule_keeps_its_promise_to_new_patients(count):
    """Scores are uniform, so a threshold is its own specificity and 1 − its sensitivity."""
    samples = np.random.default_rng(0).random((2000, count))
    rule_out, rule_in = map(Threshold.parse, ("sensitivity=0.95", "specificity = 90%"))
    sensitivity = np.mean([1 - rule_out.choose(scores, [], 0.5) for scores in samples])
    specificity = np.mean([rule_in.choose([], scores, 0.5) for scores in samples])
    assert 0.947 < sensitivity < 0.95 + 1 / count and 0.896 < specificity < 0.9 + 1 / count


@pytest.mark.parametrize(
    ("text", "value"), [(" Balanced", 0.3), ("0.2", 0.2), ("0,2", 0.2), ("20%", 0.2)]
)
def test_ways_to_write_a_rule(text, value):
    assert Threshold.parse(text).choose([0.9], [0.1], prevalence=0.3) == value


@pytest.mark.parametrize("text", ["95", "sensitivity=95", "youden", "0", "1", "sensitivity"])
def test_what_is_no_rule_is_refused(text):
    with pytest.raises(InputError, match="no rule for the threshold"):
        load_settings(changes={"threshold": text})
