"""MLflow's idea of a run, which AgentOS shares, in our terms."""

import hashlib
import math
import re
from collections.abc import Mapping
from typing import Any

from agentctl.store.transfer.portable import Point

OUTER_TAG = "mlflow.parentRunId"
MODEL_INPUT_TAG = "model_input_run_id"
NAME_TAG = "mlflow.runName"
_STATUSES = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "interrupted"}
_TAGS_WITH_FIELDS = (MODEL_INPUT_TAG, "run_type", "agent_identifier", "environment_identifier")
_SYSTEM_TAGS = ("mlflow.", "pcs.", "agentctl.", "sb3_agent_run")


def run_id_for(text: str) -> str:
    """Our id for another tool's run. It never varies, which is why importing twice adds nothing."""
    is_usable = re.fullmatch(r"[0-9a-f]{32}", text)
    return text if is_usable else hashlib.sha256(text.encode()).hexdigest()[:32]


def tracked_fields(info: Mapping[str, Any], tags: Mapping[str, str]) -> dict[str, Any]:
    """Fields of a PortableRun, from MLflow's run info and tags."""
    started, status = (info.get("start_time") or 0) / 1000, info.get("status")
    provenance = {
        "user": tags.get("mlflow.user") or info.get("user_id"),
        "command": tags.get("mlflow.source.name"),
        "git_commit": tags.get("mlflow.source.git.commit"),
    }
    notes = [note] if (note := tags.get("mlflow.note.content")) else []
    if status not in _STATUSES:
        notes.append(f"It was {status} when it was imported, so its figures may be incomplete.")
    if place := info.get("artifact_uri"):
        notes.append(f"Its artifacts were not copied. They were at {place}")
    return {
        "type": tags["run_type"] if tags.get("run_type") in ("evaluate", "group") else "learn",
        "status": _STATUSES.get(status or "", "lost"),
        "created_at": started,
        "ended_at": info["end_time"] / 1000 if info.get("end_time") else started,
        "name": tags.get(NAME_TAG) or info.get("run_name") or None,
        "tags": {
            key: value
            for key, value in tags.items()
            if key not in _TAGS_WITH_FIELDS and not key.startswith(_SYSTEM_TAGS)
        },
        "agent_id": tags.get("agent_identifier"),
        "environment_id": tags.get("environment_identifier"),
        "provenance": {key: str(value) for key, value in provenance.items() if value},
        "notes": notes,
    }


def point(step: int, value: float) -> Point:
    return step, None if math.isnan(value) else value
