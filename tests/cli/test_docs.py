"""The manual's commands and code run as written, but for smaller networks and grids."""

import re
import shlex
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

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
    monkeypatch.setattr(
        lda, "fit", partial(lambda fit, runs, _=None, **more: fit(runs, lda.OACAE(**quick), **more), lda.fit)
    )

    def follow_pages(*pages):
        names = {}
        for language, title, text in (block for page in pages for block in blocks(ROOT / page)):
            if title:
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
    for command in (command for *_, text in blocks(page) for command in commands(text)):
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
