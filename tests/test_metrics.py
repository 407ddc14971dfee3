import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics as oracle

from lib import metrics


def predictions(seed, patients=12, shift=1.0, mixed=False):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(patients), rng.integers(2, 30, patients))
    label = rng.integers(2, size=len(group)) if mixed else group % 2
    noise = rng.normal(size=len(group)) + rng.normal(size=patients)[group]
    score = (1 / (1 + np.exp(-noise - shift * label))).round(1 + seed % 3)  # with ties
    table = {"group": group.astype(str), "label": label, "score": score, "fold": group // 2 % 3}
    table |= {"call": (score >= 0.5).astype(int), "patient": table["group"]}
    return pd.DataFrame(table).assign(model="m", lab="lab", variant="", cell_type="cell")


@pytest.mark.parametrize("seed", range(12))
def test_every_metric_agrees_with_scikit_learn(seed):
    p = predictions(seed, mixed=seed > 8)
    false, true, _ = oracle.roc_curve(p.label, p.score, drop_intermediate=False)
    per_patient = 1 / p.groupby("group").label.transform("size")
    expected = {
        "auc": oracle.roc_auc_score(p.label, p.score),
        "accuracy": oracle.accuracy_score(p.label, p.call),
        "sensitivity": oracle.recall_score(p.label, p.call),
        "specificity": oracle.recall_score(p.label, p.call, pos_label=0),
        "precision": oracle.precision_score(p.label, p.call),
        "f1": oracle.f1_score(p.label, p.call),
        "specificity_at_93.6": 1 - false[true >= 0.936].min(),
        "auc_patient_weighted": oracle.roc_auc_score(p.label, p.score, sample_weight=per_patient),
        "auc_fold_mean": np.mean(
            [oracle.roc_auc_score(f.label, f.score) for _, f in p.groupby("fold")]
        ),
    }
    if seed <= 8:
        means = p.groupby("group")[["label", "score"]].mean()
        expected["patient_auc"] = oracle.roc_auc_score(means.label, means.score)
    results = metrics.summarize(p)
    assert {name: results.value("m", name) for name in expected} == pytest.approx(
        expected, abs=1e-6
    )


def test_intervals_resample_patients_and_not_cells():
    once = predictions(0)
    first, second = (metrics.summarize(p).frame for p in (once, pd.concat([once] * 9)))
    assert second.low.tolist() == pytest.approx(first.low.tolist(), abs=1e-5)
    assert (first.high > first.low).all()


def test_interval_covers_the_truth_about_as_often_as_it_says():
    truth = 0.6915  # of two normals with variance 2, one apart
    rows = [
        metrics.summarize(predictions(3 * n + 2, 40)).frame.query("metric == 'auc'")
        for n in range(40)
    ]
    rows = pd.concat(rows)
    assert ((rows.low < truth) & (truth < rows.high)).mean() >= 0.85
    assert (rows.high - rows.low).mean() < 0.35


def test_one_class_and_few_patients_are_said_in_words():
    normal = metrics.summarize(predictions(0).query("label == 0"))
    assert "auc" not in set(normal.frame.metric)
    assert "all of one class" in normal.caption
    few = metrics.summarize(predictions(0, patients=4).assign(fold=lambda p: p.group))
    assert "too few patients" in few.text("m")
    assert "4 of 4 test folds hold one class" in few.caption
    assert "nan" not in few.table().to_string().lower()


def test_only_a_paired_interval_says_higher():
    weak, strong = predictions(2, 30, 0.5), predictions(2, 30, 1.0)
    assert metrics.compare(strong, weak).startswith("higher")
    assert metrics.compare(weak, strong).startswith("lower")
    assert metrics.compare(weak, weak).startswith("not clearly different")


def test_one_patient_without_blasts_does_not_cost_the_interval():
    mixed = predictions(0, mixed=True)
    mixed.loc[mixed.group == "0", "label"] = 0
    assert metrics.summarize(mixed).frame.low.notna().all()


@pytest.mark.parametrize("right", [True, False])
def test_a_figure_at_the_edge_has_the_exact_binomial_interval(right):
    p = predictions(0, patients=11)
    calls = p.label if right else 1 - p.label
    p = p.assign(score=calls * 1.0, call=calls)
    found = metrics.summarize(p).frame.set_index("metric")
    for metric, groups in {"accuracy": 11, "sensitivity": 5, "specificity": 6, "auc": 5}.items():
        exact = binomtest(groups * right, groups).proportion_ci()
        assert found.loc[metric, ["low", "high"]].tolist() == pytest.approx(exact, abs=1e-6)
    constant = metrics.summarize(p.assign(score=1.0, call=1))
    assert constant.text("m", "sensitivity") == "100.0% (100.0%–100.0%)"
