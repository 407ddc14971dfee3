"""Train the network that tells the kinds of cell apart, so that it holds in other labs."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from lib import training, views
from lib.cells import augment
from lib.cells.network import KINDS, Reader, nucleus_size
from lib.edits import edited
from lib.errors import StudyError
from lib.features import backbones
from lib.progress import progress

BACKBONE = "convnext_atto.d2_in1k"
# Each kind's share of a lab's cells other than blasts. "" is a normal cell of no stated kind.
SHARES = {"lymphocyte": 36, "monocyte": 28, "granulocyte": 16, "immature": 12, "": 36}
SHARES |= {"erythroblast": 3, "debris": 16, "background": 4}
FIELD = 0.25  # the weight of a lab of fields, whose labels may not hold for the cell shown


@dataclass(repr=False)
class CellKinds(BaseEstimator):
    """`taught_` has each training cell's `weight`, and its nucleus's `um` and `share`."""

    passes: int
    pretrained: bool
    seed: int
    colour: bool
    varied: bool
    kinds: bool

    learns_from_unlabelled = True

    def fit(self, images: pd.DataFrame, labels: np.ndarray) -> Self:
        table, (pixels, masks, diameters, truth) = _examples(images, np.asarray(labels), self.kinds)
        sizes = map(nucleus_size, masks.split(512), diameters.split(512), strict=True)
        um, share = map(torch.cat, zip(*sizes, strict=True))
        self.taught_ = table[["lab", "kind", "lineage"]].assign(
            weight=_weights(table), um=um.numpy(), share=share.numpy()
        )
        torch.manual_seed(self.seed)
        self.net_ = Reader(*_body(self.pretrained), self.colour)

        def loss(rows: Tensor) -> Tensor:
            batch = pixels[rows] / 255, masks[rows] / 255, truth[rows]
            with training.full_precision():
                shown, outlines, right = self._shown(*(it.to(training.DEVICE) for it in batch))
            return _surprise(self.net_(shown, outlines[:, 1:]).mean((2, 3)), right)

        batches = training.balanced_batches(self.taught_.weight.to_numpy(), self.passes)
        training.minimise(self.net_, loss, batches, 1e-3)
        self.net_.cpu()
        return self

    def odds(self, images: pd.DataFrame) -> list[np.ndarray]:
        """For each image, its cells' log-odds of `KINDS`."""
        rows, on_device = [], copy.deepcopy(self.net_).to(training.DEVICE)
        for found in in_batches(images, "Scoring cells"):
            pixels = torch.from_numpy(np.concatenate([each.views for each in found]))
            cells = torch.from_numpy(np.concatenate([each.masks[:, 1:] for each in found]))
            with torch.no_grad(), training.fast_precision():
                odds = [
                    on_device(*(part.to(training.DEVICE) / 255 for part in batch)).mean((2, 3))
                    for batch in zip(pixels.split(64), cells.split(64), strict=True)
                ]
            parts = torch.cat(odds).cpu().split([len(each.views) for each in found])
            rows += [part.numpy().copy() for part in parts]
        return rows

    def _shown(self, pixels: Tensor, masks: Tensor, truth: Tensor) -> tuple[Tensor, ...]:
        """A batch as another lab might show it. One cell becomes a blot, and one a basophil."""
        pixels[:1], masks[:1] = augment.fakes(pixels[:1])
        truth[0] = torch.tensor([kind == "debris" for kind in KINDS])
        if self.kinds and not truth[1, -1]:
            pixels[1:2] = augment.granulated(pixels[1:2], masks[1:2])
            truth[1] = torch.tensor([kind == "granulocyte" for kind in KINDS])
        pixels, masks = augment.turned(pixels, masks)
        if self.varied:
            pixels = augment.refocused(augment.restained(pixels, 1.4), 2)
        return pixels, masks, truth


def _body(pretrained: bool) -> tuple[nn.Module, int]:
    """The backbone without its last stage, and its width."""
    whole: Any = backbones.create(BACKBONE, pretrained)
    for name, weights in whole.named_parameters():
        weights.requires_grad_("conv_dw" not in name)  # their gradients take a third of a step
    width = whole.feature_info[2]["num_chs"]
    return nn.Sequential(whole.stem, whole.stages[:3], LayerNorm2d(width)), width


def _surprise(odds: Tensor, truth: Tensor) -> Tensor:
    """The cross-entropy of the kind, a little smoothed, and that of blast or not."""
    logs = odds.float().log_softmax(1)
    same_class = truth[:, :1] == (torch.arange(len(KINDS)).to(odds.device) == 0)
    right = sum(logs.masked_fill(~it, -1e4).logsumexp(1) for it in (truth, same_class))
    return -(right + 0.03 * logs.mean(1)).mean()


def in_batches(images: pd.DataFrame, title: str) -> Iterator[list[Any]]:
    for start in progress(range(0, len(images), 128), title):
        yield views.cells(images.iloc[start : start + 128])


def _examples(
    images: pd.DataFrame, labels: np.ndarray, kinds: bool
) -> tuple[pd.DataFrame, list[Tensor]]:
    """The images that can teach, and of each one's clearest cell: view, masks, diameter, kinds."""
    lineage = images.lineage.where(images.lineage.isin(KINDS[1:]) & kinds, "")
    if not kinds:  # one kind stands for all normal cells
        lineage = lineage.mask(labels == 0, "lymphocyte")
    table = images.assign(lineage=lineage.mask(labels == 1, "blast"))
    table = table[(labels >= 0) | (table.lineage != "")]
    # With its white cells erased, a crop shows what the finder may take for one.
    empty = edited(table[table.kind == "crop"].iloc[::20], "erased").assign(lineage="background")
    table = pd.concat([table, empty], ignore_index=True)
    parts: list[list[np.ndarray]] = []
    for found in in_batches(table, "Reading cells"):
        parts += [[part[0].copy() for part in (*it[:3], it.found)] for it in found]
    *stored, seen = (np.stack(each) for each in zip(*parts, strict=True))
    seen |= (table.lineage == "background").to_numpy()
    if not 0 < (table.lineage[seen] == "blast").mean() < 1:
        raise StudyError("No white cell is found in the training images of one class.")
    allowed = {"": KINDS[1:-1], "background": ["debris"]}
    stored.append(np.array([np.isin(KINDS, allowed.get(it, it)) for it in table.lineage]))
    return table[seen], [torch.from_numpy(each[seen]) for each in stored]


def _weights(table: pd.DataFrame) -> np.ndarray:
    """Labs weigh the same, and in each its blasts as much as the rest, so no lab hints at a class.

    A patient counts by the square root of their cells, and so does a cell type within its kind:
    basophils and platelets are rare, and easily taken for something else.
    """
    weight = table.groupby(["lab", "lineage", "group"]).lab.transform("size") ** -0.5
    weight /= weight.groupby([table.lab, table.lineage, table.cell_type]).transform("sum") ** 0.5
    weight /= weight.groupby([table.lab, table.lineage]).transform("sum")
    weight *= table.lineage.map(SHARES).fillna(1)
    weight /= weight.groupby([table.lab, table.lineage == "blast"]).transform("sum")
    return weight.to_numpy() * np.where(table.kind == "field", FIELD, 1)
