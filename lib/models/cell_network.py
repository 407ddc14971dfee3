"""Our own model: a network's view of each white cell, joined with the size of its nucleus."""

from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

from lib import sources
from lib.cells.segmenter import Cells
from lib.cells.verdict import Rule, judge, size_terms
from lib.models.cell_kinds import CellKinds, in_batches
from lib.models.estimators import ImageClassifier
from lib.models.fitting import fit
from lib.predict.model import THRESHOLD

TRUST = 0.5  # in the network beside the size, between a blast and a lymphocyte


@dataclass(repr=False)
class CellNetwork(ImageClassifier):
    """Calls at 0.5, and calls nothing (NaN) where it is unsure. See docs/model.md.

    The last four settings are the design's choices, which notebook 10 undoes one at a time.
    """

    passes: int = 12_000
    pretrained: bool = True
    seed: int = 0
    colour: bool = True
    varied: bool = True  # stain and focus, in training
    kinds: bool = True  # learn the kind of cell too
    size: bool = True  # ask the nucleus's size too

    learns_from_unlabelled = True

    def fit(self, images: pd.DataFrame, labels: np.ndarray) -> Self:
        self.classes_ = np.array([0, 1])
        settings = self.passes, self.pretrained, self.seed, self.colour, self.varied, self.kinds
        self.looks_ = fit(CellKinds(*settings), images, labels)
        taught = self.looks_.estimator.taught_
        self.rule_ = Rule()
        if self.size:
            self.rule_ = Rule(TRUST, _size_line(taught), bool((taught.kind == "cutout").any()))
        return self

    def predict_proba(self, images: pd.DataFrame) -> np.ndarray:
        """Where it is unsure, the first column is NaN; the second is 0 without a white cell."""
        odds = self.looks_.cached(
            lambda: self.looks_.estimator.odds(images), "odds", sources.contents(images)
        )
        rows, found = [], chain.from_iterable(in_batches(images, "Judging cells"))
        for by_look, each in zip(map(torch.from_numpy, odds), found, strict=True):
            seen = Cells(*map(torch.as_tensor, each))
            score, verdict, *_ = judge(self.rule_, by_look, seen, torch.tensor([THRESHOLD]))
            rows.append([1 - score.item() if verdict < 2 else np.nan, score.item()])
        return np.array(rows)

    def call(self, probabilities: np.ndarray, images: pd.DataFrame) -> np.ndarray:
        return np.where(np.isnan(probabilities[:, 0]), np.nan, probabilities[:, 1] >= THRESHOLD)


def _size_line(taught: pd.DataFrame) -> tuple[float, ...]:
    """Blasts against lymphocytes, equally common in each lab. Other kinds count if it has none."""
    cells = taught[~taught.lineage.isin(["debris", "background"])]
    blast = cells.lineage == "blast"
    weight = cells.weight * np.where(blast | cells.lineage.isin(["lymphocyte", ""]), 1, 1e-6)
    weight /= weight.groupby([cells.lab, blast]).transform("sum")
    weight *= cells.weight.groupby(cells.lab).transform("sum")
    terms = size_terms(torch.tensor(cells.um.to_numpy()), torch.tensor(cells.share.to_numpy()))
    line = LogisticRegression(alpha=1e-3).fit(terms.numpy(), blast, weight)
    return (*line.coef_[0].tolist(), line.intercept_.item())
