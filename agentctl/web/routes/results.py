"""The API's routes that compare runs and give their curves."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from agentctl.analysis.figures.curves import Curve
from agentctl.analysis.figures.plots import plotted_curves
from agentctl.analysis.results.comparison_options import read_options
from agentctl.analysis.results.grids.findings import Findings, compare_runs
from agentctl.runs.references import find_runs
from agentctl.views.charts import documents as curve_documents
from agentctl.views.documents import write_csv
from agentctl.views.reports import findings
from agentctl.web.routes.charts import TheView
from agentctl.web.routes.dependencies import Document, TheRunNames, TheStore

router = APIRouter(default_response_class=Document)


def _comparison(
    request: Request,
    store: TheStore,
    names: TheRunNames,
    metric: Annotated[str, Query(description="Score by it, as success_rate.")] = "",
    ranges: Annotated[
        list[str] | None, Query(alias="range", description="ENV=LOW,HIGH. Repeatable.")
    ] = None,
    threshold: Annotated[
        list[str] | None, Query(description="SCORE or ENV=SCORE. Repeatable.")
    ] = None,
    curve: Annotated[str, Query(description="training or evaluation.")] = "training",
    by: Annotated[str, Query(description="A key of an eval's grid, step, or none.")] = "",
) -> Findings:
    options = read_options(store, metric or None, ranges or (), threshold or (), curve)
    named, is_json = find_runs(store, names), request.url.path.endswith("/")
    found = compare_runs(store, named, options, by, with_final_scores=is_json)
    findings.require_tables(found)
    return found


def _curves(store: TheStore, names: TheRunNames, view: TheView) -> list[Curve]:
    options = view.options(exact=True)
    return plotted_curves(store, find_runs(store, names), view.wanted, options, lambda _: None)


TheComparison = Annotated[Findings, Depends(_comparison)]
TheCurves = Annotated[list[Curve], Depends(_curves)]


@router.get("/compare/")
def comparison(found: TheComparison) -> Document:
    """What `compare --json` gives."""
    return Document(findings.document(found))


@router.get("/compare.csv", response_class=Response)
def comparison_as_csv(found: TheComparison) -> Response:
    """What `compare --csv` gives."""
    return csv_response(*findings.csv_table(found))


@router.get("/compare.tex", response_class=Response)
def comparison_as_latex(found: TheComparison) -> Response:
    """What `compare --latex` gives."""
    return Response(findings.latex(found) + "\n", media_type="text/plain")


@router.get("/curves/")
def curves(found: TheCurves, view: TheView) -> Document:
    """What `runs plot --json` gives."""
    return Document([curve_documents.curve_document(curve, view.options()) for curve in found])


@router.get("/curves.csv", response_class=Response)
def curves_as_csv(found: TheCurves, view: TheView) -> Response:
    """What `runs plot --csv` gives."""
    return csv_response(*curve_documents.csv_table(found, view.options()))


def csv_response(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Response:
    text = io.StringIO()
    write_csv(text, columns, rows)
    return Response(text.getvalue(), media_type="text/csv")
