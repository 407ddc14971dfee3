"""The figures that v4 set out to reach, fixed before it was built."""

import pandas as pd

from lib.metrics import Results

TESTS = {
    "v2_patient": "new patients",
    "v3_two_labs": "trained on two labs",
    "leave_one_lab_out": "a lab left out",
    "v4_three_labs": "trained on three labs",
}
# Experiment, lab, metric, its name in the report, target.
TARGETS = [
    ("v2_patient", "cnmc", "auc", "C-NMC AUC per cell", 0.93),
    (
        "v2_patient",
        "cnmc",
        "specificity_at_93.6",
        "Specificity at 93.6% sensitivity (test ROC)",
        0.80,
    ),
    ("v3_two_labs", "acevedo", "specificity", "Acevedo specificity", 0.85),
    ("v3_two_labs", "acevedo", "specificity_lymphocyte", "On its lymphocytes", 0.90),
    ("v3_two_labs", "hopkins", "auc", "Hopkins AUC", 0.94),
    ("v3_two_labs", "hopkins", "sensitivity", "Hopkins sensitivity, same threshold", 0.85),
    ("leave_one_lab_out", "cnmc", "auc", "C-NMC AUC", 0.85),
    ("leave_one_lab_out", "aria", "auc", "Aria AUC", 0.80),
    ("v4_three_labs", "acevedo", "specificity", "Acevedo specificity", 0.98),
    ("v4_three_labs", "hopkins", "sensitivity", "Hopkins sensitivity, same threshold", 0.88),
]


def against_targets(results: dict[str, Results]) -> pd.DataFrame:
    """`selected` beside each target. "Met" goes by the point estimate alone."""
    rows = []
    for experiment, lab, metric, name, target in TARGETS:
        found = results.get(experiment)
        if found and pd.notna(value := found.value("selected", metric, lab)):
            aim = f"{target:.2f}" if metric == "auc" else f"{target:.0%}"
            rows.append(
                [
                    TESTS[experiment],
                    name,
                    aim,
                    found.text("selected", metric, lab),
                    "met" if value >= target else "missed",
                ]
            )
    return pd.DataFrame(rows, columns=["test", "figure", "target", "measured", "outcome"])
