"""Plays an episode again for a page, in a process of its own that is given no trust."""

import json
import subprocess
import sys
from threading import Lock
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Query, Request

from agentctl.analysis.figures.curves import finite_points
from agentctl.errors import InputError
from agentctl.views.charts.episode import extremes
from agentctl.views.charts.style import style_of
from agentctl.web.routes.dependencies import Document, TheRunNames, TheStore, remaining_runs

MAX_SECONDS = 120
MAX_POINTS = 4000
_playing = Lock()

router = APIRouter()


@router.post("/charts/episode")
def episode_points(
    request: Request,
    store: TheStore,
    names: TheRunNames,
    episode: Annotated[int, Query(ge=0)],
    metric: Annotated[list[str] | None, Query()] = None,
    x_requested_with: Annotated[str, Header()] = "",
) -> Document:
    """One episode's lines, by the name of their series."""
    if not request.app.state.access.is_private:
        raise HTTPException(403, "A server that other machines reach plays no episodes.")
    # A browser lets no other site set a header, and so keeps those from running the user's envs.
    if not x_requested_with:
        raise HTTPException(403, "Only this server's own pages can have an episode played.")
    named, _ = remaining_runs(store, names)
    words = [*(run.id for run in named), f"--episode={episode}", f"--store={store.folder}"]
    words += [f"--metric={text}" for text in metric or () if text and text.isprintable()]
    played = _played(words)
    return Document(
        {
            "title": played["title"],
            "notes": played["notes"],
            "legend": [
                {
                    "text": policy["legend"],
                    "matches": policy["matches"],
                    **style_of(place)._asdict(),
                }
                for place, policy in enumerate(played["policies"])
            ],
            "panels": [
                {
                    "name": name,
                    "lines": [_line(*each, name) for each in enumerate(played["policies"])],
                }
                for name in played["panels"]
            ],
        }
    )


def _played(words: list[str]) -> dict[str, Any]:
    """Returns what `runs plot` prints. Torch, and whatever an env does, stay out of the server."""
    if not _playing.acquire(blocking=False):
        raise HTTPException(503, "Another episode is being played. Try again when that has ended.")
    try:
        ended = subprocess.run(
            [sys.executable, "-P", "-m", "agentctl", "runs", "plot", *words, "--json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=MAX_SECONDS,
            check=False,
        )
        document: dict[str, Any] = json.loads(ended.stdout)
    except subprocess.TimeoutExpired:
        raise InputError(f"That takes over {MAX_SECONDS} seconds. Use the command.") from None
    except ValueError:
        raise InputError("Its process ended without a result. The command shows why.") from None
    finally:
        _playing.release()
    if "error" in document:
        raise InputError(document["error"])
    return document


def _line(place: int, policy: dict[str, Any], name: str) -> dict[str, Any]:
    # JSON has NaN and infinity as text.
    points = finite_points([(step, float(value)) for step, value in policy["series"].get(name, ())])
    points = extremes(points, MAX_POINTS)
    return {
        "hover": policy["label"],
        **style_of(place)._asdict(),
        "x": [step for step, _ in points],
        "y": [value for _, value in points],
        "band": [],
    }
