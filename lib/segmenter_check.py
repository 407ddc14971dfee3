"""How well the segmenter works: scored on simulated masks, and drawn on any image."""

from typing import Any

import cv2
import numpy as np
import pandas as pd

from lib import cache, simulate, sources
from lib.edits import segments, white_cell_mask


def simulated_scores(images: int = 30) -> pd.DataFrame:
    """Median overlap (Dice) with the true masks and error of the scale, on simulated smears."""

    def score(kind: str, seed: int) -> dict[str, object]:
        rng, look = np.random.default_rng([1, seed]), simulate.LOOKS[kind]  # not a training seed
        types = rng.choice(list(simulate.CELL_TYPES), 6 if kind == "field" else 1).tolist()
        smear = simulate.draw(
            rng, types, simulate.vary(rng, look, 1.5), simulate.SIDES[kind], kind == "cutout"
        )
        row: dict[str, object] = {"kind": kind}
        for name, truth in ("nucleus", smear.nuclei > 0), ("cell", smear.cells > 0):
            mask = white_cell_mask(smear.pixels, nuclei=name == "nucleus")
            row[f"{name} Dice"] = 2 * (mask & truth).sum() / (mask.sum() + truth.sum())
        ratio = segments(smear.pixels).pixel_um / (look.um_per_pixel * look.squeeze**0.5)
        return row | {"scale error": abs(ratio - 1) if kind != "cutout" else np.nan}

    def compute() -> pd.DataFrame:
        rows = [score(kind, seed) for kind in simulate.LOOKS for seed in range(images)]
        return pd.DataFrame(rows).groupby("kind").median()

    return cache.cached(sources.key(simulated_scores, images), compute)


def outlined(pixels: np.ndarray, um_per_pixel: float = 0) -> np.ndarray:
    """The image with each white cell outlined in green and its nucleus in yellow."""
    picture = cv2.resize(pixels, (300, 300))
    for nuclei, colour in (False, (0, 200, 90)), (True, (255, 230, 0)):
        mask = cv2.resize(white_cell_mask(pixels, um_per_pixel, nuclei).view(np.uint8), (300, 300))
        cv2.drawContours(
            picture, cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, colour, 2
        )
    return picture


def common_view(cells: Any) -> np.ndarray:
    """The first cell of an image's `Cells`, dark on white."""
    return 255 - cells.views[0, :3].transpose(1, 2, 0)
