"""Following a run's relations takes the same work however many other runs the store has."""

from contextlib import closing

import pytest

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import RunRow
from agentctl.store.read.lineage import reachable
from agentctl.store.types import RunFacts
from agentctl.store.write.edits import insert_run, new_run_id


def instructions(session, run_id, relation):
    """How many instructions SQLite carries out to follow the relation."""
    ticks, connection = [], session.connection().connection.driver_connection
    connection.set_progress_handler(lambda: ticks.append(1), 1)
    assert reachable(session, [run_id], relation) == [run_id]
    connection.set_progress_handler(None, 1)
    return len(ticks)


@pytest.mark.parametrize("reverse", [False, True])
def test_other_roots_add_no_work(tmp_path, reverse):
    relations = ("outer", "model", "either", "default")
    with closing(Store(tmp_path / "store")) as store, store.writing() as session:
        # Stores differ in the order of their indexes, which settles ties in SQLite's planner.
        for index in sorted(RunRow.__table__.indexes, key=lambda i: i.name, reverse=reverse):
            index.drop(session.connection())
            index.create(session.connection())

        def add():
            return insert_run(session, new_run_id(), RunFacts(type="group")).id

        first = add()
        session.flush()
        alone = [instructions(session, first, relation) for relation in relations]
        for _ in range(100):
            add()
        session.flush()
        among_others = [instructions(session, first, relation) for relation in relations]
    assert among_others == pytest.approx(alone, abs=20)
