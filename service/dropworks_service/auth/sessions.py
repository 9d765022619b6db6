"""Browsers' sessions. Each stands for a token, and is stored as a hash like one."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, select

from dropworks_service.credentials import digest, new_secret
from dropworks_service.database.engine import now
from dropworks_service.database.tables import SessionRow

LIFETIME_SECONDS = 14 * 86400


def begin(connection: Connection, token_digest: str) -> str:
    """A new session's secret."""
    secret, expires_at = new_secret(), now() + LIFETIME_SECONDS
    values = {"digest": digest(secret), "token_digest": token_digest, "expires_at": expires_at}
    connection.execute(delete(SessionRow).where(SessionRow.expires_at < now()))
    connection.execute(insert(SessionRow).values(values))
    return secret


def token_of(connection: Connection, secrets: Iterable[str]) -> str | None:
    """The digest of the token behind the newest of these sessions."""
    live = SessionRow.digest.in_([*map(digest, secrets)]), SessionRow.expires_at > now()
    query = select(SessionRow.token_digest).where(*live).order_by(SessionRow.expires_at.desc())
    return connection.scalar(query)


def end(connection: Connection, secrets: Iterable[str]) -> None:
    connection.execute(delete(SessionRow).where(SessionRow.digest.in_([*map(digest, secrets)])))
