"""Text as it is searched and sorted. SQLite's own functions know the case of ASCII letters only."""

import sqlite3
import unicodedata

from sqlalchemy import Pool, event

from agentctl.secrets.withholding import withheld


def folded(text: str) -> str:
    """The text without case and accents."""
    if text.isascii():
        return text.lower()
    parts = unicodedata.normalize("NFKD", text.casefold())
    return "".join(part for part in parts if not unicodedata.combining(part))


def add_folding(pool: Pool) -> None:
    """Lets the queries on this pool's connections call `folded`."""

    def add(connection: sqlite3.Connection, _: object) -> None:
        # A search must not match the secret in the name that an old sweep gave a group.
        connection.create_function("folded", 1, lambda t: folded(withheld(t)), deterministic=True)

    event.listen(pool, "connect", add)
