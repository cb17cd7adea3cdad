"""The pages of the paper's study and of a sweep."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from latentda.paper.study import Results
from latentda.report import paper_figures as draw
from latentda.report.figures import png, styled
from latentda.report.page import Section, write_page


def over_seeds(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Every number as its mean ± standard deviation over the seeds, by the text columns and `keys`."""
    labels = [name for name in table if name in keys or not pd.api.types.is_numeric_dtype(table[name])]
    groups = table.drop(columns="seed").groupby(labels, sort=False)

    def text(values: pd.Series) -> str:
        return f"{values.mean():.3g}" + (f" ± {values.std():.2g}" if len(values) > 1 else "")

    return groups.agg(text).reset_index().rename(columns=lambda name: name.replace("_", " "))


@styled
def write_study_report(results: Results, path: str | Path, provenance: Mapping[str, str]) -> dict[str, bytes]:
    """Write the page, and return its figures as PNGs."""
    setup = results.setup
    overview = [
        f"{setup.test.source}: {len(setup.training)} training and {len(setup.test)} test cases. Estimated: "
        f"{', '.join(setup.ranges)}. Experiments 2 to 4 follow case {setup.test.cases[setup.case]}.",
        "Parameter errors are per cent of range, and field errors are relative L2 errors in per cent. "
        f"Tables give the mean ± standard deviation over seeds {', '.join(map(str, setup.study.seeds))}; "
        "figures show the first seed unless they say otherwise. Figures and tables are numbered as in the "
        "paper.",
    ]
    sections = [
        Section("The study", overview),
        Section("1. Forward accuracy", tables=[over_seeds(results.tables["forward"])]),
        *_one_case(results),
        *_all_cases(results),
        Section("What produced this", listing=provenance),
    ]
    return write_page(path, f"The paper's experiments: {setup.study.name}", sections)


@styled
def write_sweep_report(
    scores: pd.DataFrame, path: str | Path, provenance: Mapping[str, str]
) -> dict[str, bytes]:
    text = (
        "The middle frame of every test case is assimilated. The parameter error is per cent of range; the "
        "field errors are relative L2 errors in per cent. The table gives the mean ± standard deviation "
        "over seeds."
    )
    table = over_seeds(scores.drop(columns="setting"), "value")
    sections = [
        Section("Scores", [text], [table], {"Scores by value": png(draw.sweep_scores(scores))}),
        Section("What produced the last job", listing=provenance),
    ]
    return write_page(path, f"Sweep of {scores.setting[0]}", sections)


def _one_case(results: Results) -> list[Section]:
    tables, units = results.tables, results.setup.test.units
    one, two = _first_seed(results, "one_time"), _first_seed(results, "two_times")

    def losses(name: str, table: pd.DataFrame) -> dict[str, bytes]:
        rows = table[table.method.str.endswith("Var")]
        return {name: png(draw.validation_losses(rows))} if len(rows) else {}

    long_term = {"Figure 7": png(draw.field_errors(pd.concat([tables["one_time"], tables["two_times"]])))}
    if results.fields is not None:
        long_term["Figure 8"] = png(draw.predicted_fields(results.fields))
    return [
        Section(
            "2. One time (Table 5, Figure 4)",
            ["Each frame is assimilated on its own. The validation loss is the cost's observation term."],
            [over_seeds(tables["one_time_summary"])],
            losses("Figure 4", one),
        ),
        Section(
            "3. Two times (Figures 5 and 6)",
            [
                "Each of the first frames is assimilated with the last, going on from its one-time "
                "analysis. The second table counts the analyses whose validation loss is above the truth's "
                "or the one-time one's."
            ],
            [over_seeds(tables["two_times_summary"]), over_seeds(tables["validation_summary"])],
            {"Figure 5": png(draw.parameter_plane(one, two, units)), **losses("Figure 6", two)},
        ),
        Section(
            "4. Long-term prediction (Figures 7 and 8)",
            [
                "Each estimate predicts the whole evolution. The deviation is the per cent by which its "
                "error exceeds that with the true parameters. The bars pool all seeds. The maps show "
                "OACAE's last frame of the field that varies most, with the estimates of the first window."
            ],
            [over_seeds(tables["long_term_summary"])],
            long_term,
        ),
    ]


def _all_cases(results: Results) -> list[Section]:
    tables, degradations = results.tables, results.setup.study.degradations
    by_case = draw.estimates_by_case(_first_seed(results, "across_cases"), results.setup.test.units)
    sections = [
        Section(
            "5. Across cases (Table 6, Figures 9 and 10)",
            ["The middle frame of every test case is assimilated. The bars pool all seeds."],
            [over_seeds(tables["across_cases_summary"]), over_seeds(tables["across_cases_field_summary"])],
            {"Figure 9": png(by_case), "Figure 10": png(draw.field_errors(tables["across_cases"]))},
        ),
        Section(
            "6. Degraded observations",
            [
                f"As experiment 5, with noise of {degradations.noise:g} times each field's standard "
                f"deviation; with one point in {degradations.resolution} along each axis; with "
                f"{degradations.masked:.0%} of the points hidden; or with only {degradations.block[0]:.0%} "
                f"to {degradations.block[1]:.0%} of each axis seen. Dots are seeds."
            ],
            [over_seeds(tables["degraded_summary"])],
            {"Degraded observations": png(draw.degraded_errors(tables["degraded_summary"]))},
        ),
    ]
    if "latent" in tables:
        text = (
            "Separability is the share of the variance of the test cases' standardised codes that lies "
            "between cases. Roughness is the size of their second differences in time over that of their "
            "first: lower is smoother. Each line is a case, starting at its dot."
        )
        paths = {"Latent paths": png(draw.latent_paths(_first_seed(results, "latent_paths")))}
        sections.append(Section("7. Latent space", [text], [over_seeds(tables["latent"])], paths))
    return sections


def _first_seed(results: Results, name: str) -> pd.DataFrame:
    table = results.tables[name]
    return table[table.seed == results.setup.study.seeds[0]]
