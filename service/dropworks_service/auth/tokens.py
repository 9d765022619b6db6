"""Users' tokens, stored as hashes."""

from sqlalchemy import Connection, func, insert, select, update

from dropworks.schemas import NewToken, Token
from dropworks_service.credentials import digest, new_secret
from dropworks_service.database import rows
from dropworks_service.database.engine import now
from dropworks_service.database.tables import TokenRow
from dropworks_service.errors import Conflict, NotFound

ADMIN = "admin"


def create(connection: Connection, name: str) -> NewToken:
    if name == ADMIN or connection.scalar(select(TokenRow.name).where(TokenRow.name == name)):
        raise Conflict(f"The name {name!r} is taken, and stays so after a revocation.")
    secret = new_secret()
    statement = insert(TokenRow).values(name=name, digest=digest(secret), created_at=now())
    row = rows.one(connection, statement.returning(TokenRow))
    return NewToken.model_validate({**vars(row), "token": secret})


def owner(connection: Connection, token_digest: str) -> str | None:
    valid = TokenRow.digest == token_digest, TokenRow.revoked_at.is_(None)
    return connection.scalar(select(TokenRow.name).where(*valid))


def listed(connection: Connection) -> list[Token]:
    found = rows.every(connection, select(TokenRow).order_by(TokenRow.created_at))
    return [Token.model_validate(row, from_attributes=True) for row in found]


def revoke(connection: Connection, name: str) -> None:
    if name == ADMIN:
        raise Conflict("To replace the admin token, delete its file and restart the server.")
    statement = update(TokenRow).where(TokenRow.name == name)
    revoked = statement.values(revoked_at=func.coalesce(TokenRow.revoked_at, now()))
    if not connection.execute(revoked).rowcount:
        raise NotFound(f"There is no token named {name!r}.")
