"""The manual's commands and code run as written, but for smaller networks and grids."""

import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import exp1

import latentda as lda

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])


def blocks(page):
    """Each fenced block's language, file name and text."""
    return re.findall(r'^```(\w*)(?: title="(.+)")?\n((?s:.*?))^```', page.read_text(encoding="utf-8"), re.M)


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("latentda ")]


@pytest.fixture
def follow(cli, quick, monkeypatch):
    def fit_quickly(fit, runs, surrogate="auto", **settings):
        return fit(runs, lda.OACAE(**quick) if runs.fields else surrogate, **settings)

    monkeypatch.setattr(lda, "fit", partial(fit_quickly, lda.fit))

    def follow_pages(*pages):
        names = {}
        for language, title, text in (block for page in pages for block in blocks(ROOT / page)):
            if title:
                Path(title).parent.mkdir(exist_ok=True)
                Path(title).write_text(text, encoding="utf-8")
            elif language == "python":
                exec(text, names)
            else:
                for command, *keys in commands(text):
                    cli(command, *keys, *(["flow.frames=4", "workers=1"] if "flow=cavity" in keys else []))

    return follow_pages


def assert_found(folder, truth):
    estimates = pd.read_csv(f"{folder}/estimates.csv")
    assert estimates.estimate.tolist() == pytest.approx(truth, rel=0.1)
    assert set(estimates.status) == {"ok"}


def test_the_tutorial_and_what_follows_it(follow):
    follow("docs/tutorial.md", "docs/decisions.md")
    assert_found("fit", [1.3, 2.4])
    assert_found("refit", [1.3, 2.4])


def test_your_own_data(follow):
    follow("docs/your-data.md")
    assert_found("rod-fit", [0.2, 50])


def test_the_pumping_test(follow):
    follow("docs/experiments.md")
    truth = np.array([460, 0.00018])
    assert_found("aquifer-fit", truth)
    assert_found("joint-fit", np.tile(truth, 3))
    one, joint = (pd.read_csv(f"{folder}/estimates.csv").head(2) for folder in ("aquifer-fit", "joint-fit"))
    assert (one.lower < truth).all() and (truth < one.upper).all()
    assert (joint.upper - joint.lower < 0.75 * (one.upper - one.lower)).all()

    forecast = pd.read_csv("forecast.csv")
    theis = 800 / (4 * np.pi * 460) * exp1(150**2 * 0.00018 / (4 * 460 * np.array([600, 960]) / 1440))
    assert forecast.estimate.tolist() == pytest.approx(theis, rel=0.03)
    assert (forecast.lower < theis).all() and (theis < forecast.upper).all()
    plan = pd.read_csv("plan.csv")
    assert (list(plan), len(plan)) == (["output", "time"], 4)


def test_making_simulation_runs(cli):
    (module,) = (text for _, title, text in blocks(ROOT / "docs/simulation.md") if title == "rod.py")
    Path("rod.py").write_text(module)
    (command,) = (
        c for *_, text in blocks(ROOT / "docs/simulation.md") for c in commands(text) if "flow=python" in c
    )
    cli(*command, "cases=4", "workers=1")
    assert lda.read_snapshots("rod.nc").fields == ("temperature",)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_composes_and_every_link_leads_somewhere(cli, capsys, page):
    in_tables = re.findall(r"(?:\| |<br>)`(latentda \w+ [^`]*=[^`]*)`", page.read_text(encoding="utf-8"))
    for command in commands("\n".join([*(text for *_, text in blocks(page)), *in_tables])):
        # Of a sweep, the first job.
        keys = [
            re.sub(r"^([\w./]+=(?:\[[^]]*]|\w+)),.*", r"\1", key) for key in command if key != "--multirun"
        ]
        cli(*keys, "--cfg", "job")
        assert "out:" in capsys.readouterr().out
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
