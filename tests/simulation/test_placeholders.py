import numpy as np
import pytest

from latentda.core.errors import InputError
from latentda.simulation.flows.command_line import split_command
from latentda.simulation.flows.placeholders import fill, placed_parameters
from latentda.simulation.settings import Range

RANGES = {"k": Range(1e-6, 1, log=True), "storage": Range(10, 20)}
DESIGN = {"k": np.array([1e-6 / 0.7, 0.5]), "storage": np.array([10.4, 19.0])}


@pytest.mark.parametrize("value", [0.1 + 0.2, 1e-300 / 3, -1e22, 2.0])
def test_a_value_reads_back_exactly(value):
    assert float(fill("{{ k }}", {"k": value})) == value


def test_a_format_sets_the_width():
    assert fill("{{k:12.5e}}|{{ k : <6.2f }}|{{{ k }}}", {"k": 0.25}) == " 2.50000e-01|0.25  |{0.25}"


@pytest.mark.parametrize(
    "text", ["{{1, 2}, {3, 4}}", "{{k, 2}}", "{{k}, {2}}", 'f"{{key}} {k}"', "${k}", "{{}}", '{{"k": 1}}']
)
def test_other_braces_are_kept(text):
    assert placed_parameters(text, DESIGN, RANGES, "deck") == set()
    assert fill(text, {"k": 1.0}) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{storge}}", "Did you mean 'storage'"),
        ("{{K}}", "Did you mean 'k'"),
        ("{{ porosity }}", "not in flow.ranges"),
        ("{{ 2 * k }}", "name alone"),
        ("{{ k }", "not closed"),
        ("{{ k:d }}", "no format for a real number"),
        ("{{ k:.6f }}", "would round 1.42857e-06 to 0.000001"),
        ("{{ storage:.0f }}", "would round 10.4 to 10"),
        ("{{ k:8.5e }}", "no room for 1.42857e-06"),
    ],
)
def test_a_placeholder_that_would_mislead_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=f"deck, line 2: .*{message}"):
        placed_parameters(f"{{{{ k }}}} {{{{ storage }}}}\r\n{text}\r\n", DESIGN, RANGES, "deck")


def test_a_command_is_split_before_it_is_filled():
    words = split_command("""sim --k={{ k:>12.5e }} "a > b" '{{ k }} m' c\\;""")
    assert words == ["sim", "--k={{ k:>12.5e }}", "a > b", "{{ k }} m", "c;"]


@pytest.mark.parametrize("command", ["sim | tee", "sim >out", "a && b", "a;b", "sim <in", "sim $HOME"])
def test_shell_syntax_is_sent_to_a_script(command):
    with pytest.raises(InputError, match="in a script"):
        split_command(command)
