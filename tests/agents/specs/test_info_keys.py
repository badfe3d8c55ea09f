"""How `--info` and an objective are read."""

import pytest

from agentctl.agents.specs.info_keys import InfoKey, parse_info_key, parse_info_keys
from agentctl.agents.specs.objectives import Objective, parse_objective


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("success_rate", Objective("success_rate", False)),
        ("info/cost:max", Objective("info/cost", False)),
        ("info/cost:min", Objective("info/cost", True)),
        ("info/a:b:max", Objective("info/a:b", False)),
    ],
)
def test_an_objective_is_read_and_written_back(text, expected):
    assert parse_objective(text) == parse_objective(str(expected)) == expected


@pytest.mark.parametrize("text", ["", ":min", "cost:", "cost:lowest", "a\nb", 3])
def test_a_bad_objective_is_refused(text):
    with pytest.raises(ValueError, match="expected"):
        parse_objective(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cost", InfoKey("cost", "last")),
        ("arm.force:MAX", InfoKey("arm.force", "max")),
        ("a:b:last", InfoKey("a:b", "last")),
    ],
)
def test_an_info_key_is_read_and_written_back(text, expected):
    assert parse_info_key(text) == parse_info_key(str(expected)) == expected


def test_a_key_takes_one_reducer():
    assert parse_info_keys(["cost", "cost:last"]) == [InfoKey("cost")]
    with pytest.raises(ValueError, match="'cost' is given with sum and with max"):
        parse_info_keys(["cost:sum", "cost:max"])
    with pytest.raises(ValueError, match="last, sum, mean, min or max after the colon"):
        parse_info_keys(["cost:avg"])
