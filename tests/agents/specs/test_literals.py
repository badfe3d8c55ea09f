"""Values that users type are read, and never run."""

import json
import math

import pytest
from helpers import quick
from hypothesis import given
from hypothesis import strategies as st

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.literals import from_json_value, parse_count, parse_value, to_json_value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 3e-4),
        ("-2", -2),
        ("[64,64]", [64, 64]),
        ("(1, episode)", (1, "episode")),
        ("lin_3e-4", "lin_3e-4"),
        ("lin_2.5e-4", "lin_2.5e-4"),
        ("dict(a=[64], b=nn.ReLU)", {"a": [64], "b": "nn.ReLU"}),
        ("{'a': -inf}", {"a": -math.inf}),
        ("false", False),
        ("None", None),
        ("'12'", "12"),
        ("8x8", "8x8"),
        ("3#4", "3#4"),
        ("ﬁle.csv", "ﬁle.csv"),
        (r"C:\new\data.csv", r"C:\new\data.csv"),
        ("__import__('os').getcwd()", "__import__('os').getcwd()"),
    ],
)
def test_values_are_read_and_never_run(text, value):
    assert parse_value(text) == value
    assert type(parse_value(text)) is type(value)


@pytest.mark.parametrize("text", ["[64,", "[open('x')]", "dict(a=1+1)", "[" * 5000, "{[1]: 2}"])
def test_broken_or_computed_values_are_refused(text):
    with pytest.raises(SpecError, match="Cannot read"):
        parse_value(text)


def test_counts():
    assert {parse_count(each) for each in (100000, 1e5, "1e5", "100_000", "100k", "0.1M")} == {
        10**5
    }
    for bad in ("1.5", "-1", "ten", "1e99", "", True, "100,000"):
        with pytest.raises(SpecError):
            parse_count(bad)


leaves = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(max_size=3) | st.integers(), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(values)
def test_any_value_survives_a_stored_spec(value):
    stored = json.dumps(to_json_value(value), allow_nan=False)
    assert from_json_value(json.loads(stored)) == value


@pytest.mark.parametrize("flag", ["--set=gamma=", "--env-arg=x=", "--wrapper=", "--connector="])
def test_text_past_the_limit_is_refused_briefly_with_the_limit(cli, flag):
    message = cli.refusal(*quick(), flag + "a" * 10_001)
    assert "10,000 characters" in message and len(message) < 300
