"""A run without its secrets, as it is written, read and sent.

A new run is stored that way, with its `whole_spec` beside it. One of agentctl 0.2 or of another
tool has its secrets in the columns that its record covers, so it is withheld each time it is read.
"""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from agentctl.secrets.placeholders import restored
from agentctl.secrets.withholding import Withholder, may_hold_secrets, withheld
from agentctl.store.db.tables import RunRow

# In the provenance of a copy that has left its secrets behind: the original's record identifier.
WITHHELD_FROM = "withheld_from"
_IN_RECORD = ("spec", "source", "provenance", "error")


def withhold_opening(row: RunRow) -> None:
    """Takes the secrets out of a run that is about to be stored."""
    withholder, whole = Withholder(os.environ), restored(dict(row.spec))
    if may_hold_secrets(whole):
        row.spec = withholder.document(whole)
        row.whole_spec = {} if json.dumps(row.spec) == json.dumps(whole) else whole
    row.provenance = _provenance(withholder, row.provenance)


def withheld_messages(row: RunRow, texts: Iterable[str]) -> list[str]:
    """Notes or an error of a run of this process, without its secrets or those of any variable."""
    withholder = Withholder(os.environ)
    withholder.document(row.whole_spec)
    return list(map(withholder.message, texts))


def withheld_columns(row: RunRow, tags: Mapping[str, str]) -> dict[str, Any]:
    """The run's `tags`, and those columns that could hold a secret, without any."""
    spec = row.whole_spec or row.spec
    if not may_hold_secrets([spec, row.source, row.provenance, row.error, row.notes, tags]):
        return {"tags": tags}
    withholder = Withholder()
    return {
        "spec": withholder.document(spec),
        "source": withholder.document(row.source),
        "provenance": _provenance(withholder, row.provenance),
        "tags": withholder.document(tags),
        "name": row.name and withholder.known(row.name),
        "error": row.error and withholder.message(row.error),
        "notes": list(map(withholder.message, row.notes)),
    }


def shareable(row: RunRow) -> RunRow:
    """The row itself, or a copy outside the database if its record covers a secret.

    The copy has other records than those that its identifiers name.
    """
    # Through JSON, so that nothing in it knows the secrets.
    columns = json.loads(json.dumps(withheld_columns(row, {})))
    changes = {name: columns[name] for name in _IN_RECORD if name in columns}
    # As text, since NaN is not equal to itself.
    if json.dumps(changes) == json.dumps({name: getattr(row, name) for name in changes}):
        return row
    changes["provenance"][WITHHELD_FROM] = row.record_id
    return RunRow(**{name: getattr(row, name) for name in RunRow.model_fields} | changes)


def has_secret_in_models(row: RunRow) -> bool:
    """Whether it was stored with a secret among its hyperparameters, which SB3 saves in the zip."""
    agent = row.spec.get("agent")
    own = agent.get("hyperparameters") if isinstance(agent, dict) else None
    return json.dumps(withheld(own)) != json.dumps(own)


def _provenance(withholder: Withholder, provenance: Mapping[str, Any]) -> dict[str, Any]:
    """The rest of it is not the user's text: a package may well be named `auth`."""
    changed = dict(provenance)
    if "variation" in changed:
        changed["variation"] = withholder.document(changed["variation"])
    if isinstance(changed.get("command"), str):
        changed["command"] = withholder.command(changed["command"])
    return changed
