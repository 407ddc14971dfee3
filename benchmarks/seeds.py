"""How far the v1 to v3 networks' headline figures move with the seed, and without speed-ups."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from lib import models, training
from lib.dataset import load_dataset
from lib.evaluate import as_predictions, transfer
from lib.metrics import summarize
from lib.params import load_params
from lib.splits import PatientDraw, PatientFolds, apart, first_fold

SEEDS = 3
HEADLINES = [
    ("v1", "aria", "accuracy"),
    ("v2", "cnmc", "auc"),
    ("v2", "acevedo", "specificity"),
    ("v2", "hopkins", "auc"),
    ("v3", "cnmc", "auc"),
    ("v3", "acevedo", "specificity"),
    ("v3", "hopkins", "auc"),
]


def figures(data: Path) -> Iterator[tuple[str, list[float], float]]:
    """Each headline's name, its value under each seed, and its plain value under the first.

    Plain is float32 with every layer trained.
    """
    params = load_params("default")
    network = models.rebuilt(params)
    for version, (train, test) in _sides(load_dataset(data, params).images, params.seed).items():
        test = apart(test, train)
        runs = [
            transfer(replace(network, seed=network.seed + n), train, test) for n in range(SEEDS)
        ]
        with patch.object(training, "has_bfloat16", return_value=False):
            plain = replace(network).fit(train, train.label.to_numpy())  # past the cache
            probabilities = plain.predict_proba(test)
        calls = plain.call(probabilities, test)
        runs.append(as_predictions("model", train, test, probabilities[:, 1], calls))
        results = [summarize(run) for run in runs]
        for _, lab, metric in (each for each in HEADLINES if each[0] == version):
            *seeded, unhurried = [r.value("model", metric, lab) for r in results]
            yield f"{version}_{lab}_{metric}", seeded, unhurried


def _sides(images: pd.DataFrame, seed: int) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """The training and test sides of notebooks 03 to 05."""
    aria = images.query("lab == 'aria'")
    fields = aria.query("variant == 'original'")
    cnmc, unseen = first_fold(images.query("part == 'train'"), PatientDraw(7, 4, seed=seed))
    abroad = images.query("lab in ['acevedo', 'hopkins'] and part != 'validation' and label >= 0")
    test = pd.concat([unseen, abroad])
    return {
        "v1": first_fold(fields.assign(label=fields.cell_type), PatientFolds(7, seed)),
        "v2": (cnmc, test),
        "v3": (pd.concat([cnmc, first_fold(aria, PatientFolds(7, seed))[0]]), test),
    }
