"""Compares two trainings that should differ only in where they ran."""

from helpers import same_weights, weights


def assert_same(cli, first, second):
    assert same_weights(weights(first), weights(second))
    assert cli.episodes(first) == cli.episodes(second) != []
    assert cli.episodes(first, "--periodic") == cli.episodes(second, "--periodic")
    assert cli.episodes(first["evaluation"]) == cli.episodes(second["evaluation"])
    assert first["setting_id"] == second["setting_id"]
