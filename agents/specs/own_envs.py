"""The table of the envs that come with agentctl. Each reads a file, and has `data_facts()`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agentctl.agents.specs.recipes import TABLE_SUMMARY


class OwnEnv(NamedTuple):
    """An env that is registered under its id in `OWN_ENVS`."""

    # It is part of the id that a recorded script stores, so it can never move.
    entry_point: str
    # The arguments with which it reads its file as an earlier release did.
    earlier_reader: Mapping[str, Any]
    # The facts that tell which of the readers a run has used.
    telling_facts: tuple[str, ...]


OWN_ENVS = {
    TABLE_SUMMARY: OwnEnv(
        "agentctl.agents.table_summary.env:TableSummary",
        earlier_reader={"legacy_reader": True},
        telling_facts=("data", "derived"),
    ),
}
