"""A fitted `CellNetwork` as one ONNX file: from an image's pixels to its score and its cells."""

import copy
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lib import cache, sources
from lib.cells.export import to_onnx
from lib.cells.network import Reader
from lib.cells.segmenter import Segmenter
from lib.cells.verdict import VERDICTS, Rule, judge
from lib.edits import pixels_of
from lib.models.fitting import Fit
from lib.predict import FORMAT, Model

OUTPUTS = ["score", "verdict", "boxes", "cell_scores", "overlays", "pixel_um"]
ORANGE, BLUE = (213.0, 94.0, 0.0), (0.0, 114.0, 178.0)


class Classifier(nn.Module):
    """Finds, scores and draws the white cells of one image. Gives `OUTPUTS`."""

    def __init__(self, reader: Reader, rule: Rule) -> None:
        super().__init__()
        self.segmenter, self.rule = Segmenter(), rule
        self.reader = copy.deepcopy(reader).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    def forward(self, image: Tensor, um_per_pixel: Tensor, threshold: Tensor) -> tuple[Tensor, ...]:
        cells = self.segmenter(image, um_per_pixel)
        outlines = cells.masks[:, 1:] / 255
        maps = self.reader(cells.views / 255, outlines)
        score, verdict, scores, white = judge(self.rule, maps.mean((2, 3)), cells, threshold)
        kept = white.nonzero()[:, 0]
        shown = cells.boxes[kept], scores[kept], _overlays(outlines, maps)[kept]
        return score, verdict.int(), *shown, cells.pixel_um


def _overlays(outlines: Tensor, maps: Tensor) -> Tensor:
    """RGBA pictures: each cell outlined, and tinted where it speaks for a blast or its rival."""
    rival = (4 * maps[:, 1:-1].mean((2, 3), keepdim=True)).softmax(1)
    evidence = maps[:, :1] - (rival * maps[:, 1:-1]).sum(1, keepdim=True)
    evidence = F.interpolate(evidence, outlines.shape[2:], mode="bilinear") * outlines
    inside = (outlines > 0.5).float()
    rim = F.max_pool2d(inside, 3, 1, 1) - inside
    orange, blue = (torch.tensor(colour)[:, None, None] for colour in (ORANGE, BLUE))
    towards = (evidence > 0).float()
    colour = torch.maximum(blue + towards * (orange - blue), 255 * rim)
    tint = 190 * (evidence / (evidence.abs().amax((2, 3), keepdim=True) + 0.5)).square()
    return (
        torch.cat([colour, torch.maximum(tint, 255 * rim)], 1).to(torch.uint8).permute(0, 2, 3, 1)
    )


def export(
    fitted: Fit,
    path: Path,
    simulated: bool,
    roles: Mapping[str, str] | None = None,
    results: pd.DataFrame | None = None,
) -> Path:
    """Write the model with its card. Its version is a digest of the graph and its weights."""
    parts = fitted.estimator.looks_.estimator.net_, fitted.estimator.rule_
    graph = fitted.cached(
        lambda: to_onnx(Classifier(*parts), ["um_per_pixel", "threshold"], OUTPUTS), export
    )
    card = {
        "format": FORMAT,
        "version": f"v4-{hashlib.sha256(graph).hexdigest()[:8]}",
        "simulated": simulated,
        "verdicts": VERDICTS,
        "roles": roles or {},
        "results": [] if results is None else json.loads(results.to_json(orient="records")),
    }
    model = onnx.load_from_string(graph)
    onnx.helper.set_model_props(model, {"card": json.dumps(card)})
    onnx.save(model, path)
    return path


def answers(path: Path, images: pd.DataFrame) -> pd.DataFrame:
    """What `predict` says of each image with this file.

    Its `score` (0 if unsure), its `call` (1, 0, or NaN if unsure), and its `cells` and `blasts`.
    """
    model = Model(path)

    def answer(row: Any) -> tuple[float, ...]:
        said = model(pixels_of(row), row.um_per_pixel)
        call = {"normal": 0, "blast-like": 1}.get(said.call, float("nan"))
        return said.score or 0.0, call, len(said.cells), sum(it.score >= 0.5 for it in said.cells)

    name, ids = cache.key(answers, model.card["version"]), sources.contents(images).tolist()
    rows = cache.cached_each(
        name, ids, lambda at: sources.each_row(answer, images.iloc[at]), "Running the file"
    )
    return pd.DataFrame(rows, images.index, ["score", "call", "cells", "blasts"])
