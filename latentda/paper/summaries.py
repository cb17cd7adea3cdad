"""The paper's tables, from the estimates. Each has rows per seed; errors are in per cent."""

import pandas as pd

KEYS = ["framework", "method", "seed"]
SAME_LOSS = 1e-3
"""Losses that differ by less than this share count as equal."""


def summarise(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    one_case = per_estimate(pd.concat([tables["one_time"], tables["two_times"]]))
    all_cases = pd.concat([tables["across_cases"], tables["degraded"]])
    degraded = all_cases.groupby([*KEYS, "observations"], sort=False)[["error", "field_error"]]
    return {
        "one_time_summary": parameter_errors(tables["one_time"]),
        "two_times_summary": parameter_errors(tables["two_times"]),
        "validation_summary": validation_failures(one_case),
        "long_term_summary": field_errors(one_case),
        "across_cases_summary": parameter_errors(tables["across_cases"]),
        "across_cases_field_summary": field_errors(per_estimate(tables["across_cases"])),
        "degraded_summary": degraded.mean().reset_index(),
    }


def per_estimate(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each estimate, since its losses and field errors are repeated for every control."""
    return table[table.parameter == table.parameter.iloc[0]]


def parameter_errors(table: pd.DataFrame) -> pd.DataFrame:
    groups = table.groupby([*KEYS, "parameter"], sort=False)
    return groups.agg(
        error=("error", "mean"), error_std=("error", "std"), background_error=("background_error", "mean")
    ).reset_index()


def field_errors(estimates: pd.DataFrame) -> pd.DataFrame:
    """`deviation` is signed: below zero, the estimates predict better than the true parameters."""
    table = estimates.groupby(KEYS, sort=False).agg(
        field_error=("field_error", "mean"),
        field_error_std=("field_error", "std"),
        field_error_at_truth=("field_error_at_truth", "mean"),
    )
    return table.assign(deviation=100 * (table.field_error / table.field_error_at_truth - 1)).reset_index()


def validation_failures(estimates: pd.DataFrame) -> pd.DataFrame:
    """How many analyses have a higher validation loss than the truth, or than their one-time analysis."""
    loss = estimates.loss / (1 + SAME_LOSS)
    counts = estimates[KEYS].assign(
        analyses=1,
        above_truth=loss > estimates.loss_at_truth,
        above_one_time=loss > estimates.loss_at_one_time,
    )
    return counts.groupby(KEYS, sort=False).sum().reset_index()
