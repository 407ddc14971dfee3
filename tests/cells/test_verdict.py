import pytest
import torch

from lib.cells.network import KINDS
from lib.cells.segmenter import VIEW, Cells
from lib.cells.verdict import VERDICTS, Rule, judge


def said(kinds, crop=False, guessed=False, diameter=10.0, size_matters=False, knows=True):
    """The verdict on cells that the network is sure of, or (for "") torn about."""
    rule, count = Rule(1.0, (2.0 * size_matters, 0.0, 0.0), knows), len(kinds)
    by_look = torch.tensor([[9.0 * (each == kind) for each in KINDS] for kind in kinds])
    by_look[:, :2] += 3 * torch.tensor([kind == "" for kind in kinds])[:, None]
    masks, diameters = torch.full((count, 2, 4, 4), 128), torch.full((count,), diameter)
    flags = map(torch.tensor, (crop, True, False, [0.1], [guessed]))
    views = torch.randint(256, (count, 3, VIEW, VIEW))
    cells = Cells(views, masks, diameters, None, torch.ones(count, dtype=bool), *flags)
    score, verdict, _, white = judge(rule, by_look, cells, torch.tensor([0.5]))
    if verdict < 2:
        assert (score >= 0.5) == (verdict == 1)
    return VERDICTS[verdict] | {"cells": white.sum().item()}


@pytest.mark.parametrize("cells, enough", [(1, 1), (5, 1), (12, 2), (25, 3), (100, 8)])
def test_a_field_needs_more_blasts_the_more_cells_it_has(cells, enough):
    for blasts, call in (enough - 1, "normal"), (enough, "blast-like"):
        assert said(["lymphocyte"] * (cells - blasts) + ["blast"] * blasts)["call"] == call


def test_a_crop_is_called_by_its_middle_cell():
    assert said(["monocyte", "blast"], crop=True) == {"call": "normal", "note": "", "cells": 2}
    assert "not a white cell" in said(["debris", "blast"], crop=True)["note"]


def test_a_speck_is_no_cell():
    assert "not a white cell" in said(["lymphocyte"], diameter=5.0)["note"]


def test_debris_is_no_cell_of_a_field():
    assert said(["debris"] * 20 + ["blast"]) == {"call": "blast-like", "note": "", "cells": 1}


def test_a_call_that_hangs_on_a_guessed_scale_is_unsure():
    torn = {"kinds": [""], "diameter": 11.0, "size_matters": True}
    assert said(**torn)["call"] == "blast-like"
    assert "--um-per-pixel" in said(**torn, guessed=True)["note"]
    assert said(["blast"], guessed=True, size_matters=True)["call"] == "blast-like"


def test_size_can_overrule_a_lymphocyte_but_not_a_monocyte():
    by_look = torch.tensor([[0.0, 2, -9, -9, -9, -9, -9], [0, -9, 2, -9, -9, -9, -9]])
    rule, share = Rule(0.5, (2.0, 0.0, 0.0)), torch.full((2,), 0.7)
    large, small = (rule.score(by_look, torch.full((2,), um), share) for um in (14.0, 9.0))
    assert (large > 0.5).tolist() == [True, False] and (small < 0.5).all()


def test_a_network_that_never_saw_a_cutout_has_no_say_on_one():
    cutout = {"diameter": 8.0, "size_matters": True}  # all of it is nucleus
    assert said(["blast"], **cutout)["call"] == "blast-like"
    for kind in "blast", "debris":
        assert said([kind], **cutout, knows=False)["call"] == "normal"
