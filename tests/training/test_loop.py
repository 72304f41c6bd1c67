import numpy as np
import pytest
import torch

from ctmil import InputError
from ctmil.training.loop import Objective, Schedule, fit


class Walk(Objective):
    """Under SGD each step lowers the weight by the learning rate."""

    def __init__(self, validation):
        self.module, self.validation = torch.nn.Linear(1, 1, bias=False), iter(validation)
        torch.nn.init.zeros_(self.module.weight)

    def losses(self, batch):
        return {"training": self.module.weight.sum() * batch}

    def validation_loss(self):
        return next(self.validation, None)

    def run(self, batches, plan):
        optimiser = torch.optim.SGD(self.module.parameters(), 1)
        history = fit(self, optimiser, [[batch] for batch in batches], plan, lambda _: None)
        return len(history), self.module.weight.item()


def test_the_best_epoch_is_kept_and_patience_ends_the_run():
    plan = Schedule(9, cosine=False, keep_best=True, patience=2)
    assert Walk([5, 3, 4, 4, 0]).run([1] * 9, plan) == (4, -2)


def test_the_rate_follows_a_cosine():
    rates = (1 + np.cos(np.pi * np.arange(6) / 6)) / 2
    assert Walk([]).run([1] * 6, Schedule(6))[1] == pytest.approx(-rates.sum())


def test_a_loss_that_is_not_a_number_stops_with_its_cause():
    with pytest.raises(InputError, match=r"nan in epoch 2.*learning_rate"):
        Walk([]).run([1, float("nan")], Schedule(2))
