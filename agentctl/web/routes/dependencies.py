"""What the routes have in common: the store, a named run, filters, pages and JSON."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Query, Request
from fastapi.responses import JSONResponse

from agentctl.runs import filters
from agentctl.runs.labels import parse_tags
from agentctl.runs.references import find_run
from agentctl.store.db.connection import Store
from agentctl.store.read import queries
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


TheRun = Annotated[Run, Depends(_run)]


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

    def runs(self, offset: int, limit: int | None, *, all_metrics: bool = False) -> list[Run]:
        order = filters.make_order(self.store, self.sort or "created", self.reverse)
        return queries.list_runs(
            self.store, self._filter(), order, limit, offset=offset, all_metrics=all_metrics
        )

    def count(self) -> int:
        return queries.count_runs(self.store, self._filter())

    def _filter(self) -> queries.RunFilter:
        return filters.make_filter(
            self.store,
            env=self.env or None,
            algo=self.algo or None,
            type=self.type or None,
            status=self.status or None,
            tags=parse_tags(filter(None, self.tag or ())),
            where=[self.where] if self.where.strip() else [],
        )


ThePage = Annotated[Paging, Depends()]
TheListing = Annotated[Listing, Depends()]
