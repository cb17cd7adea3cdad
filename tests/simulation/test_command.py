import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from filelock import FileLock

from latentda.core.errors import InputError
from latentda.readers.snapshots import read_snapshots
from latentda.simulation import campaign
from latentda.simulation.settings import CommandFlow

simulate = partial(campaign.simulate, workers=1)
PYTHON = f"{shlex.quote(sys.executable)} -I -S"
WRITE = "open('out.csv', 'w').write(f'time,head\\n1,{a}\\n2,{a * a}\\n')\n"

# The program's child holds a lock, which is free again only when it has ended.
LINGER = """
import subprocess, sys
subprocess.run([sys.executable, "-I", "-S", "-c", '''
import fcntl, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
lock = open("../../child.lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
open("../../started", "w")
time.sleep(60)
'''])
"""


@pytest.fixture(autouse=True)
def template(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("case").mkdir()
    return Path("case")


def flow_of(code=WRITE, **settings):
    Path("case/model.py").write_text("a = {{ a }}\n" + code)
    return replace(CommandFlow({"a": (1, 2)}, "case", f"{PYTHON} model.py", "out.csv"), **settings)


def assert_holds_squares(path, cases):
    data = xr.load_dataset(path)
    assert data.case.values.tolist() == list(cases)
    np.testing.assert_allclose(data["head"], np.c_[data.a, data.a**2], rtol=1e-14)


def assert_child_has_ended():
    assert Path("started").exists()
    with FileLock("child.lock", timeout=20):
        pass


def test_shards_and_an_extension_give_the_programs_values():
    assert simulate(flow_of(), "runs.nc", cases=4, shard=(1, 2), workers=2).path is None
    simulate(flow_of(), "runs.nc", cases=4, shard=(0, 2), workers=2)
    simulate(flow_of(), "runs.nc", cases=2, extend=read_snapshots("runs.nc"), overwrite=True)
    assert_holds_squares("runs.nc", range(6))
    assert sorted(path.name for path in Path().iterdir()) == ["case", "runs.nc"]


def test_the_manuals_program_cools_as_it_should(template):
    page = (Path(__file__).parents[2] / "docs/simulation.md").read_text(encoding="utf-8")
    (template / "cooling.py").write_text(re.findall(r'title="cooling.py"\n(.*?)```', page, re.S)[0])
    simulate(
        CommandFlow({"rate": (0.001, 0.1)}, "case", f"{PYTHON} cooling.py", "out.csv"), "runs.nc", cases=2
    )
    data = xr.load_dataset("runs.nc")
    np.testing.assert_allclose(data.temperature, 290 + 60 * np.exp(-data.rate * data.time))
    assert (data.temperature.units, data.time.units) == ("K", "s")


def test_parameters_may_be_words_of_the_command_and_outputs_may_be_chosen():
    code = "import sys; a = float(sys.argv[1]); open('o.csv', 'w').write(f'twice,junk\\n{2 * a},nan\\n')"
    flow = CommandFlow(
        {"a; b": (1, 2)}, None, f"{PYTHON} -c {shlex.quote(code)} {{{{ a; b }}}}", "o.*", ["twice"]
    )
    simulate(flow, "runs [1].nc", points={"a; b": [1.5, 2]})
    data = xr.load_dataset("runs [1].nc")
    assert (set(data), data.twice.values.tolist()) == ({"a; b", "twice"}, [3, 4])


def test_a_copy_differs_from_the_template_only_in_its_placeholders(template):
    (template / "deck").write_bytes(b"\xe9 {{ a:6.2f }}\r\n{{1, 2}}\r")
    (template / "mesh").write_bytes(b"\0{{ a }}")
    (template / "empty").mkdir()
    (template / "run").write_text(f"#!{sys.executable}\nraise SystemExit('no licence for {{{{ a }}}}')")
    (template / "run").chmod(0o555)
    with pytest.raises(InputError, match=r"status 1: no licence for 1\.5 .*runs\.nc\.failed/case-0"):
        simulate(flow_of(command="./run"), "runs.nc", points={"a": 1.5})
    copy = Path("runs.nc.failed/case-0")
    assert (copy / "deck").read_bytes() == b"\xe9   1.50\r\n{{1, 2}}\r"
    assert (copy / "mesh").read_bytes() == b"\0{{ a }}"
    assert (copy / "empty").is_dir()


def test_links_do_not_let_a_run_alter_the_template(template):
    Path("data").mkdir()
    Path("data/deck").write_text("{{ a }}")
    (template / "folder").symlink_to(Path("data").resolve())
    (template / "file").symlink_to(Path("data/deck").resolve())
    code = "assert open('file').read() == str(a)\nopen('file', 'w'), open('folder/new', 'w')\n"
    assert not simulate(flow_of(code + WRITE), "runs.nc", cases=2).failed
    assert {path.name: path.read_text() for path in Path("data").iterdir()} == {"deck": "{{ a }}"}
    (template / "circle").symlink_to(".")
    with pytest.raises(InputError, match="in a circle"):
        simulate(flow_of(), "more.nc")


@pytest.mark.parametrize("outputs", ["old/out.csv", "*/*.csv", "old"])
def test_outputs_of_an_earlier_run_are_never_read(template, outputs):
    (template / "old").mkdir()
    (template / "old/out.csv").write_text("time,head\n1,1\n2,1\n")
    with pytest.raises(InputError, match="Every case failed"):
        simulate(flow_of("", outputs=outputs), "runs.nc", cases=1)
    assert not list(Path("runs.nc.failed/case-0/old").iterdir())


def test_a_campaign_inside_its_template_is_not_copied():
    flow = flow_of("import os\nassert sorted(os.listdir())[1:] == ['model.py'] and a != 2\n" + WRITE)
    for _ in range(2):
        for job in range(2):
            simulate(flow, "case/runs", points={"a": [1, 2, 3]}, shard=(job, 2), overwrite=True)
        assert_holds_squares("case/runs", [0, 2])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("raise SystemExit(3)", "status 3: working"),
        ("raise SystemExit", "left no out.csv"),
        ("open('out.csv', 'w'); raise SystemExit", "out.csv"),
        ("a = 1e200", "head is not finite at time 2"),
        ("import os; os.symlink(os.devnull, 'out.csv')", "link to outside"),
    ],
)
def test_a_failed_run_is_kept_with_its_log(fault, reason):
    flow = flow_of(f"print('working')\nif a == 2: {fault}\n{WRITE}")
    assert reason in simulate(flow, "runs.nc", points={"a": [1, 2, 3]}).failed["1"]
    (log,) = Path("runs.nc.failed").glob("*/log.*")
    assert (log.parent.name, log.read_text()) == ("case-1", "working\n")
    assert_holds_squares("runs.nc", [0, 2])


@pytest.mark.parametrize(("retries", "failed"), [(1, ["0"]), (5, [])])
def test_a_retry_starts_from_a_fresh_copy(retries, failed):
    code = (
        "open('mark', 'x')\nif a == 1:\n  n = open('../../tries', 'a'); n.write('.'); assert n.tell() == 3\n"
    )
    assert (
        list(simulate(flow_of(code + WRITE, retries=retries), "runs.nc", points={"a": [1, 2]}).failed)
        == failed
    )
    assert len(Path("tries").read_text()) == min(1 + retries, 3)


def test_resuming_notices_an_edited_template_but_allows_more_patience():
    simulate(flow_of(), "runs.nc", cases=2, shard=(0, 2))
    with pytest.raises(InputError, match="differs in the simulator's source"):
        simulate(flow_of("a += 1\n" + WRITE), "runs.nc", cases=2, shard=(1, 2))
    simulate(flow_of(timeout=100, retries=1), "runs.nc", cases=2, shard=(1, 2))
    assert_holds_squares("runs.nc", range(2))


def test_a_time_limit_ends_all_that_the_program_started():
    with pytest.raises(InputError, match="timed out after 1 s"):
        simulate(flow_of(LINGER, timeout=1), "runs.nc", cases=1)
    assert_child_has_ended()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ending_the_campaign_ends_all_that_the_program_started(number):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from latentda.simulation.campaign import simulate, CommandFlow\n"
        "from latentda.simulation.settings import Range\n"
        f"simulate({flow_of(LINGER, retries=3)!r}, 'runs.nc', cases=4, workers=1)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while not Path("started").exists() and process.poll() is None:
            time.sleep(0.02)
        os.kill(process.pid, number)
        assert process.wait(30) == -number
    assert_child_has_ended()
    assert not Path("runs.nc.failed").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ranges": {"a": (1, 2), "b": (1, 2)}}, "never be told b"),
        ({"ranges": {"A": (1, 2)}}, r"model\.py, line 1: \{\{ a \}\} is not in flow\.ranges"),
        ({"ranges": {"a/b": (1, 2)}}, "NetCDF cannot hold"),
        ({"template": "nowhere"}, "flow.template is nowhere"),
        ({"command": None}, "Set flow.command"),
        ({"command": "sim 'a"}, "quotes"),
        ({"command": "no-such-solver"}, "not on PATH"),
        ({"command": "model.py"}, r"Write \./model\.py"),
        ({"command": "./model.py"}, "chmod"),
        ({"command": "../sim"}, "not in flow.template"),
        ({"outputs": None}, "flow.outputs"),
        ({"outputs": "../out.csv"}, "inside the folder"),
        ({"outputs": "/out.csv"}, "inside the folder"),
        ({"timeout": 0}, "flow.timeout"),
        ({"retries": -1}, "flow.retries"),
    ],
)
def test_mistakes_are_refused_before_any_case_runs(settings, message):
    with pytest.raises(InputError, match=message):
        simulate(flow_of(**settings), "runs.nc")
    assert [path.name for path in Path().iterdir()] == ["case"]
