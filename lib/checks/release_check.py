"""A model file tried as users will try it: on spoilt copies, whole fields and patients' folders."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from lib import cache, sources
from lib.data.fields import marked_fields
from lib.data.labs import WHITE_CELLS
from lib.edits import NUISANCES, edited
from lib.models.release import answers
from lib.predict import Model


def unchanged_calls(model: Path, images: pd.DataFrame) -> pd.DataFrame:
    """For each nuisance and lab, the share of calls that stay the same, with no scale given."""
    images = images.assign(um_per_pixel=0.0)
    before = answers(model, images).call.fillna(-1)
    same = {
        name: answers(model, edited(images, name)).call.fillna(-1) == before for name in NUISANCES
    }
    table = pd.DataFrame(same)
    return table.groupby(images.lab).mean().T.assign(all=table.mean()).rename_axis("copy")


def field_scores(model: Path, folder: Path) -> pd.DataFrame:
    """On the marked fields that the finder did not train on.

    A cell is found if a reported centre lies in it; a second centre in it is a false one.
    """
    classify, rows = Model(model), []
    for source, held_out, pixels, cells in marked_fields(folder):
        if held_out and source != "bcisc/crops":
            said, last = classify(pixels).cells, np.array(cells.shape) - 1
            hits = {cells[*np.clip(it.box[1::-1].astype(int), 0, last)]: it.score for it in said}
            scores = [score for number, score in hits.items() if number]
            counts = len(np.unique(cells)) - 1, len(said), len(scores), sum(np.less(scores, 0.5))
            rows.append((source.split("/")[0].upper(), 1, *counts))
    columns = ["set", "fields", "marked cells", "reported", "found", "cleared"]
    sums = pd.DataFrame(rows, columns=columns).groupby("set").sum()
    return sums[columns[1:3]].assign(
        recall=sums.found / sums["marked cells"],
        precision=sums.found / sums.reported,
        **{"found cells called normal": sums.cleared / sums.found},
    )


def tiled_fields(model: Path, crops: pd.DataFrame, draws: int = 30) -> pd.DataFrame:
    """Fields of 25 of one lab's crops, with so many blasts: the share that is called normal."""
    classify = Model(model)
    alone = crops[answers(model, crops).cells <= 1]  # a neighbour has no label
    pools = alone[alone.label == 1], alone[alone.label == 0]

    def is_normal(blasts: int, seed: int) -> bool:
        counts = zip(pools, (blasts, 25 - blasts), strict=True)
        drawn = pd.concat(
            pool.sample(n, replace=len(pool) < n, random_state=seed) for pool, n in counts
        )
        tiles = [
            sources.original(row) for row in drawn.sample(frac=1, random_state=seed).itertuples()
        ]
        tiles = [cv2.resize(tile, tiles[0].shape[1::-1]) for tile in tiles]
        return classify(np.vstack([np.hstack(tiles[at::5]) for at in range(5)])).call == "normal"

    def compute() -> pd.DataFrame:
        shares = {n: np.mean([is_normal(n, seed) for seed in range(draws)]) for n in (0, 3)}
        return pd.Series(shares).rename_axis("blasts among 25").to_frame("called normal")

    inputs = classify.card["version"], sources.contents(crops), crops.label, draws
    return cache.cached(cache.key(tiled_fields, *inputs), compute)


def blast_shares(model: Path, crops: pd.DataFrame) -> pd.DataFrame:
    """Each patient's share of blasts among the white cells: as labelled, and as the file counts."""
    said = answers(model, crops).assign(ill=crops.label == 1, white=crops.lineage.isin(WHITE_CELLS))
    sums = said.groupby(crops.group).sum()
    return pd.DataFrame({"labelled": sums.ill / sums.white, "counted": sums.blasts / sums.cells})
