"""The published figures follow from the published predictions, and the README repeats them."""

import hashlib
import json
import re
from collections import defaultdict

import pandas as pd
import pytest

from lib import metrics
from lib.params import resource
from lib.predict import Model
from lib.tables import read_csv

PUBLISHED = resource("reports/published")
ROOT = PUBLISHED.parent.parent
KEY = ["model", "lab", "metric"]


def test_results_follow_from_predictions():
    results, columns = read_csv(PUBLISHED / "results.csv"), metrics.COLUMNS[3:]
    files = defaultdict(list)
    for file in sorted(PUBLISHED.glob("predictions/*")):
        files[re.sub(r"(_seed\d+)?\.csv\.gz$", "", file.name)].append(file)
    assert set(files) == set(results.experiment[results.metric.isin(["accuracy", "specificity"])])
    for experiment, rows in results[results.experiment.isin(files)].groupby("experiment"):
        seeds = [read_csv(file).assign(seed=n) for n, file in enumerate(files[experiment])]
        recomputed = metrics.summarize(pd.concat(seeds)).frame.set_index(KEY)
        published = rows.set_index(KEY)[columns]
        pd.testing.assert_frame_equal(
            recomputed.loc[published.index, columns],
            published,
            check_dtype=False,
            atol=2e-6,
            obj=experiment,
        )


@pytest.mark.parametrize("page", ["README.md", "docs/model-card.md"])
def test_the_docs_repeat_the_measured_figures(page):
    """Each figure is followed by a comment that names its row in results.csv."""
    rows = read_csv(PUBLISHED / "results.csv").set_index(["experiment", *KEY], drop=False)
    text = (ROOT / page).read_text(encoding="utf-8")
    cited = re.findall(r"([\d.%]+ \([^()]+\))<!-- (.+?) -->", text)
    assert len(cited) == len(re.findall(r"\([\d.%]+–[\d.%]+[;)]", text)) > 5
    for figure, row in cited:
        assert figure == metrics.in_words(rows.loc[tuple(row.split("/"))]), row


def test_the_model_card_is_the_released_files():
    assert Model().card["version"] in (ROOT / "docs/model-card.md").read_text(encoding="utf-8")


def test_the_released_file_is_the_published_runs():
    run = json.loads((PUBLISHED / "run.json").read_bytes())
    released = (ROOT / "lib/released/model.onnx").read_bytes()
    assert hashlib.sha256(released).hexdigest() == run["model_sha256"]
