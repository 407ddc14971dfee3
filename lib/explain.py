"""What a fine-tuned network looks at: heat maps, where their heat falls, and interventions."""

import copy
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from PIL import Image
from pytorch_grad_cam import HiResCAM
from pytorch_grad_cam.utils.image import show_cam_on_image
from scipy.stats import spearmanr

from lib import cache, sources, views
from lib.duplicates import sketch
from lib.edits import CORNER, edited, pixels_of, white_cell_mask
from lib.features import as_batch, standardised
from lib.fitting import Fit

INTERVENTIONS = {
    "background swapped": "swapped",
    "stain shifted": "restained",
    "cells erased": "erased",
    "cells enlarged": "enlarged",
}


def heat_maps(network: Fit, images: pd.DataFrame, randomised: bool = False) -> np.ndarray:
    """Where each image supports the network's call, optionally after its weights are redrawn.

    HiResCAM is Grad-CAM without the averaging of gradients, which misleads before the last layer.
    It is taken at the third of ResNet's four stages: the last is too coarse to show a cell.
    """

    def compute() -> np.ndarray:
        net = copy.deepcopy(network.estimator.net_).cpu().eval()
        torch.manual_seed(0)
        for layer in net.modules() if randomised else []:
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
        net.requires_grad_(False).layer3.requires_grad_(True)  # no gradients below the map
        pictures = views.thumbnails(images, network.estimator.size)
        with HiResCAM(net, [net.layer3]) as cam:
            batches = (as_batch(pictures[at : at + 16]) for at in range(0, len(pictures), 16))
            return np.concatenate([cam(standardised(batch).cpu(), None) for batch in batches])

    if network.key is None:
        return compute()
    key = cache.key(heat_maps, network.key, sources.contents(images), randomised)
    return cache.cached(key, compute)


def overlays(network: Fit, images: pd.DataFrame) -> list[np.ndarray]:
    if images.empty:
        return []
    pictures = views.thumbnails(images, network.estimator.size)
    return [
        show_cam_on_image(picture / 255, heat, True, cv2.COLORMAP_INFERNO, image_weight=0.55)
        for picture, heat in zip(pictures, heat_maps(network, images), strict=True)
    ]


def mean_heat(network: Fit, images: pd.DataFrame) -> np.ndarray:
    """The mean map as a picture. It holds no pixel of any image."""
    mean = heat_maps(network, images).mean(0)
    levels = (255 * mean / max(mean.max(), 1e-9)).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]


def heat_shares(network: Fit, images: pd.DataFrame, corner: str | None = None) -> pd.DataFrame:
    """The share of heat and of area on white cells, on the background, and in a named corner."""
    heat, size = heat_maps(network, images), network.estimator.size
    cells = np.array(sources.per_image(_outlining_cells, images, size))
    in_corner = np.broadcast_to(_corner_mask(corner, size, size), cells.shape)
    regions = {"white cells": cells & ~in_corner, "background": ~cells & ~in_corner}
    regions |= {corner: in_corner} if corner else {}
    lit = heat.sum((1, 2)) > 0
    heat = heat[lit] / heat[lit].sum((1, 2), keepdims=True)
    rows = [
        {"region": name, "of": measure, "share": share}
        for name, mask in regions.items()
        for measure, share in {
            "heat": (heat * mask[lit]).sum() / max(1, lit.sum()),
            "area": mask.mean(),
        }.items()
    ]
    return pd.DataFrame(rows)


def with_planted_shortcut(simulated: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Each image as it is (label 0) and, written to `folder`, with green corners (label 1)."""
    paths, digests = [], []
    for row in simulated.itertuples():
        pixels = pixels_of(row)
        pixels[_corner_mask("planted patch", *pixels.shape[:2])] = 0, 160, 90
        paths.append(str(folder / f"{row.digest}.png"))
        digests.append(sketch(pixels).digest)
        Image.fromarray(pixels).save(paths[-1], compress_level=1)
    return pd.concat(
        [simulated.assign(label=0), simulated.assign(label=1, path=paths, digest=digests)]
    )


def interventions(network: Fit, images: pd.DataFrame) -> pd.DataFrame:
    """How far each edit moves the probability of the original call, and how often the call."""
    before, calls = network.predict(images)
    called, rows = (np.arange(len(images)), before.argmax(1)), []
    for name, edit in INTERVENTIONS.items():
        after, new_calls = network.predict(edited(images, edit))
        moved = np.abs(after[called] - before[called]).mean()
        rows.append(
            {"edit": name, "score moves by": moved, "calls changed": np.mean(new_calls != calls)}
        )
    return pd.DataFrame(rows)


def agreement_with_random(network: Fit, images: pd.DataFrame) -> float:
    """The median rank correlation of the maps with a randomised network's. Near 1 is a failure."""
    pairs = zip(heat_maps(network, images), heat_maps(network, images, True), strict=True)
    found = [spearmanr(a.ravel(), b.ravel())[0] if a.any() and b.any() else 0 for a, b in pairs]
    return float(np.median(found))


def patient_profiles(predictions: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Each group's share of wrong calls beside its cells' size and colour, worst first."""
    cells = images.loc[predictions.index]
    table = cells.assign(
        wrong=(predictions.call != predictions.label).to_numpy(),
        area=[np.exp(each.features[:, 0].mean()) for each in views.measurements(cells)],
        tint=cells.red / cells.blue,
    )
    profiles = table.groupby("group").agg(
        label=("label", "max"),
        cells=("label", "size"),
        wrong=("wrong", "mean"),
        area=("area", "median"),
        tint=("tint", "median"),
    )
    return profiles.sort_values("wrong", ascending=False)


def _corner_mask(name: str | None, height: int, width: int) -> np.ndarray:
    """The "scale bar" is at the bottom right; the "planted patch" is in all four corners."""
    down, across = (np.arange(height)[:, None] + 0.5) / height, (np.arange(width) + 0.5) / width
    if name == "planted patch":
        return (abs(down - 0.5) > 0.32) & (abs(across - 0.5) > 0.32)
    return (down > CORNER[0]) & (across > CORNER[1]) & (name == "scale bar")


def _outlining_cells(images: pd.DataFrame, size: int) -> list[np.ndarray]:
    def outline(row: Any) -> np.ndarray:
        mask = white_cell_mask(pixels_of(row), row.um_per_pixel).astype(np.float32)
        return cv2.resize(mask, (size, size), interpolation=cv2.INTER_AREA) > 0.5

    return sources.each_row(outline, images)
