"""Users' tokens, stored as hashes."""

from sqlalchemy import Connection, func, insert, select, update

from dropworks.schemas import NewToken, Token
from dropworks_service.credentials import digest, new_secret
from dropworks_service.database.engine import now
from dropworks_service.database.tables import tokens
from dropworks_service.errors import Conflict, NotFound

ADMIN = "admin"


def create(connection: Connection, name: str) -> NewToken:
    if name == ADMIN or connection.scalar(select(tokens.c.name).where(tokens.c.name == name)):
        raise Conflict(f"The name {name!r} is taken, and stays so after a revocation.")
    secret = new_secret()
    statement = insert(tokens).values(name=name, digest=digest(secret), created_at=now())
    row = connection.execute(statement.returning(tokens)).one()
    return NewToken.model_validate({**row._mapping, "token": secret})


def owner(connection: Connection, token_digest: str) -> str | None:
    valid = tokens.c.digest == token_digest, tokens.c.revoked_at.is_(None)
    name: str | None = connection.scalar(select(tokens.c.name).where(*valid))
    return name


def listed(connection: Connection) -> list[Token]:
    rows = connection.execute(select(tokens).order_by(tokens.c.created_at)).mappings()
    return [Token.model_validate(dict(row)) for row in rows]


def revoke(connection: Connection, name: str) -> None:
    if name == ADMIN:
        raise Conflict("To replace the admin token, delete its file and restart the server.")
    statement = update(tokens).where(tokens.c.name == name)
    revoked = statement.values(revoked_at=func.coalesce(tokens.c.revoked_at, now()))
    if not connection.execute(revoked).rowcount:
        raise NotFound(f"There is no token named {name!r}.")
