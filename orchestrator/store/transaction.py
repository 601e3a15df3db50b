"""Puts many calls to MLflow in one SQLite transaction.

On its own, MLflow commits five times for each run, and each commit waits for the disk. It has no call for
many runs, so its sessions are joined to a transaction of ours, in the way that SQLAlchemy provides.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from sqlalchemy import Connection, Engine, create_engine, event
from sqlalchemy.orm import ORMExecuteState, Session

from orchestrator.store.location import Store

_connection: ContextVar[Connection | None] = ContextVar("connection", default=None)


@contextmanager
def one_transaction(store: Store) -> Iterator[None]:
    """This thread's calls are stored together or not at all. In another store than ours, it does nothing.

    Other writers wait meanwhile, so keep it short. Logging a figure twice makes MLflow roll back, which
    fails the whole transaction.
    """
    if not store.database:
        yield
        return
    with _engine(store.uri).connect() as connection:
        transaction = connection.begin()
        token = _connection.set(connection)
        try:
            yield
        finally:
            _connection.reset(token)
        transaction.commit()


@cache
def _engine(uri: str) -> Engine:
    return create_engine(uri)


@event.listens_for(Session, "do_orm_execute")
def _join(statement: ORMExecuteState) -> None:
    connection, session = _connection.get(), statement.session
    if connection and isinstance(session.bind, Engine) and session.bind.url == connection.engine.url:
        session.bind = connection
