"""What the routes have in common: the store, a named run, filters, pages and JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Path, Query, Request
from fastapi.responses import JSONResponse

from agentctl.errors import InputError, UnknownRunError
from agentctl.runs import filters
from agentctl.runs.labels import parse_tags
from agentctl.runs.references import find_run
from agentctl.store.db.connection import Store
from agentctl.store.read import queries, selection
from agentctl.store.types import Run
from agentctl.store.write.liveness import mark_lost_runs
from agentctl.views.documents import json_safe

PAGE_SIZE = 50
MAX_PAGE = 10**9
RUN_HELP = "An id or its start, a name, a record's identifier, or last."


class Document(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(json_safe(content)).encode()


def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    mark_lost_runs(store)
    return store


TheStore = Annotated[Store, Depends(_store)]


def _run(store: TheStore, run: Annotated[str, Path(description=RUN_HELP)]) -> Run:
    return find_run(store, run)


def _run_names(
    run: Annotated[list[str] | None, Query(description=f"{RUN_HELP} Repeatable.")] = None,
) -> list[str]:
    if not run:
        raise InputError("Name a run or a group, or tick some in the list of runs.")
    return run


def remaining_runs(store: Store, names: Sequence[str]) -> tuple[list[Run], list[str]]:
    """The named runs from the oldest on, and the names that match none: a link outlives a run."""
    by_id = queries.get_runs(store, names, all_metrics=True)
    found, gone = [], {}
    for name in names:
        try:
            found.append(by_id.get(name) or find_run(store, name))
        except UnknownRunError as error:
            gone[name] = error
    if not found:
        raise gone[names[0]]
    return sorted({run.id: run for run in found}.values(), key=lambda run: run.created_at), [*gone]


TheRun = Annotated[Run, Depends(_run)]
TheRunNames = Annotated[list[str], Depends(_run_names)]


@dataclass(frozen=True)
class Paging:
    request: Request
    page: Annotated[int, Query(ge=1, le=MAX_PAGE, description=f"Of {PAGE_SIZE} each.")] = 1

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_SIZE

    def links(self, count: int) -> dict[str, Any]:
        if self.offset and self.offset >= count:
            raise HTTPException(404, f"There is no page {self.page}.")
        url, has_more = self.request.url, self.offset + PAGE_SIZE < count
        return {
            "count": count,
            "next": str(url.include_query_params(page=self.page + 1)) if has_more else None,
            "previous": str(url.include_query_params(page=self.page - 1)) if self.offset else None,
        }


@dataclass(frozen=True)
class Listing:
    """The filters of `runs list`. A form sends those that were left blank as empty text."""

    store: TheStore
    env: Annotated[str, Query(description="Only runs on this env.")] = ""
    algo: Annotated[str, Query(description="Only this algorithm.")] = ""
    type: Annotated[str, Query(description="learn, evaluate or group.")] = ""
    status: Annotated[str, Query(description="Such as finished or failed.")] = ""
    tag: Annotated[list[str] | None, Query(description="KEY=VALUE. Repeatable.")] = None
    where: Annotated[str, Query(description="As mean_reward>400.")] = ""
    sort: Annotated[str, Query(description="created, reward, steps or any metric.")] = ""
    reverse: Annotated[bool, Query(description="Smallest or oldest first.")] = False
    outer: Annotated[str, Query(description="Only runs inside this one, to any depth.")] = ""
    below: Annotated[str, Query(description="Only runs inside it, or built on its weights.")] = ""
    search: Annotated[
        str, Query(description="A part of a run's name, or of that of a group around it.")
    ] = ""
    group_tag: Annotated[
        list[str] | None, Query(description="KEY=VALUE of a run, or of a group around it.")
    ] = None
    columns: Annotated[str, Query(description="Settings, tags or metrics to add, as A,B.")] = ""

    def runs(self) -> list[Run]:
        all_metrics = bool(self.columns)
        return queries.list_runs(self.store, self._filter(), self._order(), all_metrics=all_metrics)

    def page(self, offset: int, *, all_metrics: bool) -> tuple[list[Run], int]:
        """A page of runs, and how many there are in all."""
        asked = self._filter(), self._order(), offset, PAGE_SIZE
        return queries.page_of_runs(self.store, *asked, all_metrics=all_metrics)

    def query(self) -> str:
        """The filters that are set, as an address has them."""
        given = {key: value for key, value in vars(self).items() if value and key != "store"}
        return urlencode(given, doseq=True)

    def count(self) -> int:
        return queries.count_runs(self.store, self._filter())

    def _order(self) -> selection.Order:
        return filters.make_order(self.store, self.sort or "created", self.reverse)

    def _filter(self) -> selection.RunFilter:
        chosen = filters.make_filter(
            self.store,
            env=self.env or None,
            algo=self.algo or None,
            type=self.type or None,
            status=self.status or None,
            tags=parse_tags(filter(None, self.tag or ())),
            where=[self.where] if self.where.strip() else [],
            outer=self.outer or None,
        )
        return replace(
            chosen,
            below=find_run(self.store, self.below).id if self.below else None,
            search=self.search or None,
            group_tags=parse_tags(filter(None, self.group_tag or ())),
        )


ThePage = Annotated[Paging, Depends()]
TheListing = Annotated[Listing, Depends()]
