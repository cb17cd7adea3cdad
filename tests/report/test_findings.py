"""What is said and shown of faults whose sizes are known, on six wells of an exact model."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda
from latentda.checks import verdicts
from latentda.report.calibration import write_calibration_report
from latentda.report.errors import budget_table, error_section, gain_warning
from latentda.report.residuals import sensors_of

WELLS, TIMES, NOISE = list("ABCDEF"), np.linspace(1, 19, 40), 0.005
DISTANCES = torch.linspace(1, 3, 6, dtype=torch.float64)
RANGES = {"level": (0.5, 2), "damping": (0.01, 0.2)}
IS_B = np.array(WELLS) == "B"


def heads(level, damping, time):
    wave = torch.sin(time[:, None] / 2 - DISTANCES) * torch.exp(-(damping * time)[:, None] / DISTANCES)
    return level[:, None] / DISTANCES * (1.5 + wave)


def truth(times=TIMES):
    time = torch.tensor(times)
    return heads(torch.ones_like(time), torch.full_like(time, 0.05), time).numpy()


def table(values, case):
    return pd.DataFrame(values, columns=WELLS).assign(time=TIMES, case=case)


@pytest.fixture(scope="module")
def wells():
    return lda.wrap(heads, RANGES, fields=WELLS, times=np.linspace(0, 20, 81))


@pytest.fixture(scope="module")
def result(wells):
    noise, other = np.random.default_rng(0).standard_normal((2, len(TIMES), len(WELLS)))

    def correlated(duration):
        return np.linalg.cholesky(np.exp(-abs(TIMES[:, None] - TIMES) / duration)) @ noise

    faults = {
        "clean": truth(),
        "offset": truth() + 0.02 * IS_B,
        "high gain": truth() * (1 + 0.1 * IS_B),
        "low gain": truth() * (1 - 0.1 * IS_B),
        "drift": truth() + 0.04 * IS_B * np.linspace(0, 1, len(TIMES))[:, None],
        "late": truth(TIMES + 0.1),
        "early": truth(TIMES - 0.1),
        "relative": truth() * (1 + 0.05 * other),
        "understated": truth() + 2 * NOISE * noise,
        "correlated": truth() + NOISE * (correlated(1) - noise),
        "wandering": truth() + NOISE * (correlated(8) - noise),
    }
    readings = pd.concat(table(values + NOISE * noise, case) for case, values in faults.items())
    return lda.calibrate(wells, lda.read_observations(readings, NOISE))


@pytest.mark.parametrize(
    ("case", "words", "size", "share"),
    [
        ("offset", "B reads # high.", 0.02, 0.2),
        ("high gain", "B reads #% high.", 10, 0.05),
        ("low gain", "B reads #% low.", 10, 0.05),
        ("drift", "B drifts until it reads # high.", 0.04, 0.15),
        ("late", "The clock looks # behind the simulation's: add that to the readings' times.", 0.1, 0.1),
        (
            "early",
            "The clock looks # ahead of the simulation's: take that from the readings' times.",
            0.1,
            0.1,
        ),
        ("relative", "The noise grows with the value, by about #% of it.", 5, 0.15),
        ("understated", "The noise is larger than stated: about # for [A-F].", 3 * NOISE, 0.15),
        ("correlated", "The noise is correlated over a time of about #.", 1, 0.3),
    ],
)
def test_a_fault_is_named_with_its_size(result, case, words, size, share):
    (finding,) = result.fits[result.cases.index(case)].findings
    said = re.fullmatch(words.replace("#", r"([\d.]+)"), finding)
    assert said, finding
    assert float(said[1]) == pytest.approx(size, rel=share)


def test_noise_with_a_long_memory_is_not_blamed_on_the_simulator_alone(result):
    assert "noise" in result.fits[result.cases.index("wandering")].findings[0]


def test_the_budget_puts_the_error_under_its_source(result):
    clean, relative = (
        budget_table(result.fits[result.cases.index(case)], result.model.layout).set_index("output")
        for case in ("clean", "relative")
    )
    assert clean.loc["B"].to_dict() == {"noise": NOISE, "surrogate": 0, "all": NOISE}
    expected = 0.05 * np.sqrt(np.mean(truth() ** 2, 0))
    assert relative["relative noise"].to_numpy() == pytest.approx(expected, rel=0.2)


def test_the_page_leads_with_findings_and_draws_only_errors_that_were_found(result, read_page, tmp_path):
    figures = write_calibration_report(result, tmp_path / "page.html", {})
    text = " ".join(read_page(tmp_path / "page.html").texts)
    assert text.index("errors in 10 of 11 cases") < text.index("B reads") < text.index("All cases")
    assert "systematic errors over time" in figures
    assert not error_section(result, result.cases.index("clean")).figures


def test_readings_in_other_units_get_no_error_budget(wells, read_page, tmp_path):
    result = lda.calibrate(wells, lda.read_observations(table(100 * truth(), "0"), NOISE))
    write_calibration_report(result, tmp_path / "page.html", {})
    text = " ".join(read_page(tmp_path / "page.html").texts)
    assert "misfit" in text and "Error budget" not in text


def test_a_common_gain_is_warned_of_until_it_is_declared_or_too_small_to_matter(wells, result):
    (warning,) = gain_warning(result, result.cases.index("clean"))
    assert "moved level by +0.02 (" in warning and "damping" not in warning
    for settings in ({"noise_std": NOISE, "tolerance": {"common_gain": 0.02}}, {"noise_std": 1.0}):
        assert not gain_warning(
            lda.calibrate(wells, lda.read_observations(table(truth(), "0"), **settings)), 0
        )


def test_errors_in_a_field_are_mapped_and_its_sensors_count_from_one():
    x = DISTANCES.numpy()
    model = lda.wrap(heads, RANGES, domain=[x], fields=["head"], times=np.linspace(0, 20, 81))
    rows = table(truth() + 0.05 * IS_B, "0").melt(["case", "time"], WELLS, "x", "head")
    rows["x"] = rows.x.map(dict(zip(WELLS, x, strict=True)))
    result = lda.calibrate(model, lda.read_observations(rows, NOISE))
    assert "systematic errors over space" in error_section(result, 0).figures
    # Rows without a place take the first number.
    fit = result.fits[0]
    shifted = replace(fit, sites=replace(fit.sites, sensors=fit.sites.sensors + 1))
    assert sensors_of(shifted, 0, model.layout)[1] == list("123456")


def test_tied_parameters_are_summarised_apart_from_those_that_are_merely_loose():
    found = [verdicts.unseparated(("G1", "a"), 1, "G1 / a"), *verdicts.uninformed(["b", "c"])]
    assert verdicts.summarise(found) == "undetermined: only G1 / a; undetermined: b, c"


@pytest.mark.parametrize(
    ("names", "fixed", "needed"), [("ab", 1, "one"), ("abcdefgh", 1, "7"), ("abcde", 3, "2")]
)
def test_the_advice_on_tied_parameters_counts_how_many_must_be_known(names, fixed, needed):
    assert f"ive {needed} of them as known" in verdicts.unseparated(tuple(names), fixed, None).explanation
