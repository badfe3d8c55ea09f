"""Fills the templates, and serves the files that the pages load."""

from collections.abc import Mapping
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from agentctl.agents.errors import missing_extra
from agentctl.analysis.grouping.states import state_of
from agentctl.exchange.protocol import API
from agentctl.runs.specs import is_resume
from agentctl.views import formats
from agentctl.views.documents import timestamp

_OWN_FILES = {
    "style.css": "text/css",
    "charts.js": "text/javascript",
    "episode.js": "text/javascript",
    "page.js": "text/javascript",
}

router = APIRouter()


def plotly_script() -> Path | None:
    """The script in Plotly's package, found without importing that."""
    package = find_spec("plotly")
    file = package and Path(package.origin or "").parent / "package_data" / "plotly.min.js"
    return file if file and file.is_file() else None


def with_query(request: Request, **changes: object) -> str:
    """This page's address without its host, which a proxy may have changed. None drops a key."""
    pairs = [(key, text) for key, text in request.query_params.multi_items() if key not in changes]
    pairs += [(key, str(value)) for key, value in changes.items() if value is not None]
    return f"?{urlencode(pairs)}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("agentctl.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "formats": formats,
    "timestamp": timestamp,
    "with_query": with_query,
    "plotly_script": plotly_script,
    "missing_extra": missing_extra,
    "is_resume": is_resume,
    "state_of": state_of,
    "API": API,
}


def render(
    name: str, status: int = 200, headers: Mapping[str, str] | None = None, /, **values: Any
) -> HTMLResponse:
    text = _templates.get_template(name).render({"page": name, "refresh_seconds": 0} | values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status, headers)


@router.get("/plotly.min.js")
def plotly() -> FileResponse:
    if (file := plotly_script()) is None:
        raise HTTPException(404, "Plotly is not installed.")
    # It has megabytes, and changes only with an upgrade.
    headers = {"Cache-Control": "private, max-age=86400"}
    return FileResponse(file, media_type="text/javascript", headers=headers)


def _serve_own(name: str, media_type: str) -> None:
    def own_file() -> Response:
        content = resources.files("agentctl.web").joinpath("static", name).read_bytes()
        return Response(content, media_type=media_type)

    router.add_api_route(f"/{name}", own_file)


for _name, _media_type in _OWN_FILES.items():
    _serve_own(_name, _media_type)
