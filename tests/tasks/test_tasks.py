"""What labels teach, against values that are worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from ctmil.config.inputs import Target
from ctmil.methods.dense.objective import clear_rows
from ctmil.tasks import Tasks, task_for
from ctmil.training.bags import make_bags

YES_NO = Target(column="a", classes=("0", "1"))
KINDS = Target(column="b", classes=("bleed", "normal", "tumour"))
BLEED, NORMAL, TUMOUR, UNKNOWN = *np.eye(3), np.full(3, np.nan)


class Case:
    def __init__(self, labels, slices=None, count=4):
        self.labels = np.array(labels, np.float32)
        self.slice_labels = None if slices is None else np.array(slices, np.float32)
        self.summary = SimpleNamespace(shape=(count if slices is None else len(slices), 1, 1))


def binary(slice_labelled=True):
    return task_for(YES_NO, slice(0, 1), slice_labelled, None)


def kinds(start=0, slice_labelled=True, background=1):
    return task_for(KINDS, slice(start, start + 3), slice_labelled, background)


def test_weights_count_the_training_split_and_hold_for_one_bag():
    loss = Tasks([binary()]).loss(torch.tensor([[1.0], [0], [0], [0], [np.nan]]), True)
    logit = torch.tensor([[0.3]])
    assert loss(logit, torch.ones(1, 1)) == pytest.approx(-4 / 1 * np.log(expit(0.3)))
    assert loss(logit, torch.zeros(1, 1)) == pytest.approx(-4 / 3 * np.log(1 - expit(0.3)))


def test_classes_share_a_softmax_and_blanks_teach_nothing():
    labels = torch.tensor([[np.nan, 0, 1, 0], [1, np.nan, np.nan, np.nan]], dtype=torch.float32)
    logits = torch.tensor([[5.0, 1, 2, 3], [0.5, 7, 8, 9]], requires_grad=True)
    loss = Tasks([binary(), kinds(1)]).loss(labels, False)(logits, labels)
    loss.backward()
    assert loss.item() == pytest.approx(-np.log(softmax([1, 2, 3])[1] * expit(0.5)) / 4)
    assert torch.equal(logits.grad == 0, labels.isnan())


def test_the_normal_slices_of_a_diseased_scan_teach_that_they_are_normal():
    ill, healthy = Case(TUMOUR, [NORMAL, TUMOUR, NORMAL, UNKNOWN]), Case(NORMAL, count=2)
    bags = make_bags([ill, healthy, unmarked := Case(BLEED)], Tasks([kinds()]), whole_scans=False)
    taught = np.vstack([bag.slice_labels for bag in bags.slices])
    np.testing.assert_array_equal(taught, [NORMAL, TUMOUR, NORMAL, NORMAL, NORMAL])
    assert [bag.case for bag in bags.scans] == [unmarked]


@pytest.mark.parametrize("slice_labelled", [False, True])
def test_lesions_are_planted_only_where_no_target_has_a_finding(slice_labelled):
    tasks = Tasks([binary(False), kinds(1, slice_labelled)])
    healthy, other_finding, unknown = (Case([a, *NORMAL]) for a in (0, 1, np.nan))
    ill = Case([0, *TUMOUR], [[np.nan, *kind] for kind in (NORMAL, TUMOUR, UNKNOWN, TUMOUR)])
    slices = dict.fromkeys([healthy, other_finding, unknown, ill, Case([0, *BLEED])], np.arange(4))
    assert clear_rows(slices, tasks, 0.1) == [*((healthy, row) for row in range(4)), (ill, 0)]


def test_a_scan_is_normal_only_if_none_of_its_slices_shows_a_finding():
    normal, tumour = [0.0, 5, 0], [0.0, 0, 5]
    healthy, ill = torch.tensor([normal] * 9), torch.tensor([normal] * 6 + [tumour] * 3)
    assert [int(kinds().pool_slices(scan).argmax()) for scan in (healthy, ill)] == [1, 2]
    # A softmax ignores what is added to all the logits of a slice, so the scan's score must too.
    shifted = ill + torch.arange(9.0)[:, None]
    torch.testing.assert_close(kinds().pool_slices(shifted), kinds().pool_slices(ill))


def test_a_few_annotated_scans_stand_for_all_with_their_label():
    marked = [Case([1], [[1], [1], [0], [0]])]
    cases = [*marked, *(Case([1]) for _ in range(4)), *(Case([0]) for _ in range(5))]
    assert binary().slice_sample(cases).prevalence == pytest.approx([5 * 2 / 40])
