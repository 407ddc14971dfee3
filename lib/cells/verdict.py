"""From the cells of an image to its score and its call. The study and the file share this rule."""

from typing import NamedTuple

import torch
from torch import Tensor

from lib.cells.network import nucleus_size
from lib.cells.sampling import positions, weighted_mean
from lib.cells.segmenter import MOST_CELLS, VIEW, WIDEST_UM, Cells

VERDICTS = [
    {"call": "normal", "note": ""},
    {"call": "blast-like", "note": ""},
    *(
        {"call": "unsure", "note": note}
        for note in [
            "nothing gives the scale, and the call hangs on it: give --um-per-pixel",
            "not a white cell: it looks like a smudge cell, a platelet or an artefact",
            "no white cell found",
            f"over {MOST_CELLS} cells or {WIDEST_UM} µm: cut the image into parts",
            "unlike the blood smears that the model was trained on",
        ]
    ),
]
QUANTILE = 0.93  # three blasts among 25 cells reach it, and one or two false alarms seldom do
SMALLEST_UM = 6.5  # a smaller thing is a platelet or a speck
FLAT = 0.8  # grey levels; a nucleus varies by twice as much or more, and a drawn disc does not
NO_OPINION = [0.0, 0.0, *5 * [-20.0]]  # a blast or a lymphocyte, in the order of `KINDS`
SCALES = (1.0, 1 / 1.6, 1.6)  # where the scale is a guess, a call must hold at each multiple of it


class Rule(NamedTuple):
    """A blast must be told from a lymphocyte, mostly by size, and from the rest, by its look.

    The network knows a monocyte in any lab. Its line between the first two moves with the lab's
    focus and stain, and size steadies it. By default it has the only say.
    """

    trust: float = 1.0  # in the network, between a blast and a lymphocyte
    line: tuple[float, ...] = (0.0, 0.0, 0.0)  # the weights of `size_terms`, and an intercept
    knows_cutouts: bool = True  # if the network has never seen one, size alone judges them

    def score(self, by_look: Tensor, nucleus_um: Tensor, share: Tensor) -> Tensor:
        """The probability that each white cell is a blast."""
        by_size = size_terms(nucleus_um, share) @ torch.tensor(self.line[:2]) + self.line[2]
        against = by_look[:, 1:-1] - by_look[:, :1]
        lymphocyte = self.trust * against[:, :1] - by_size[:, None]
        return torch.sigmoid(-torch.cat([lymphocyte, against[:, 1:]], 1).logsumexp(1))


def size_terms(nucleus_um: Tensor, share: Tensor) -> Tensor:
    """N×2, each capped: an odd outline must not decide, and a cut-out has lost its cytoplasm."""
    size = (nucleus_um / 10).log().clamp(-0.4, 0.5)
    return 5 * torch.stack([size, share.clamp(max=0.8) - 0.7], 1)


def judge(rule: Rule, by_look: Tensor, cells: Cells, threshold: Tensor) -> tuple[Tensor, ...]:
    """An image's score and its place in `VERDICTS`; each cell's score, and is it a white cell?

    A crop has the score of its middle cell. A field has the `QUANTILE` of its white cells' scores.
    """
    um, share = nucleus_size(cells.masks, cells.diameters)
    if not rule.knows_cutouts:
        by_look = by_look.where(share[:, None] < 0.999, torch.tensor(NO_OPINION))
    scores = torch.stack([rule.score(by_look, um * it, share) for it in SCALES])
    white = cells.found & (by_look.softmax(1)[:, -1] < 0.5)
    white = white & (cells.diameters > SMALLEST_UM) & (_grain(cells) > FLAT)
    asked = (torch.arange(white.shape[0]) == 0) | ~cells.crop
    counted = scores * (white & asked)
    count = (white & asked).sum(0, keepdim=True)
    ranks = (counted[..., None] <= counted[:, None]).sum(2)
    rank = 1 + (count - 1) * (1 - QUANTILE)
    above, below = ((counted * (ranks >= k)).amax(1) for k in (rank.floor(), rank.floor() + 1))
    overall = above + (below - above) * (rank - rank.floor())
    calls = (overall >= threshold).long()
    reasons = [
        cells.guessed & (calls.sum(0) % len(SCALES) > 0),
        count == 0,
        (cells.found & asked).sum(0) == 0,
        cells.too_much,
        ~cells.smear,
    ]
    verdict = calls[:1]
    for number, applies in enumerate(reasons, 2):  # the last that applies
        verdict = torch.where(applies, number, verdict)
    return overall[:1], verdict, scores[0], white


def _grain(cells: Cells) -> Tensor:
    """How far the grey of each cell's middle strays from its mean."""
    grey = cells.views.float().mean(1, keepdim=True)
    middle = (positions(VIEW).square().sum(1, keepdim=True) < 0.28**2).float()
    return weighted_mean((grey - weighted_mean(grey, middle)[..., None, None]).abs(), middle)[:, 0]
