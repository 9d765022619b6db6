"""Routes for tokens. Only the server's own token opens them."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path

from dropworks.schemas import Items, NewToken, Token
from dropworks_service.api.dependencies import TheService, require_admin
from dropworks_service.auth import tokens

router = APIRouter(prefix="/tokens", tags=["tokens"], dependencies=[Depends(require_admin)])

Name = Annotated[
    str, Path(pattern=r"^\w[\w.@-]*$", max_length=100, description="Whose the token is.")
]


@router.post("/{name}", status_code=201)
def create_token(service: TheService, name: Name) -> NewToken:
    """Make a token. Its secret is in this answer only."""
    with service.database.write() as connection:
        return tokens.create(connection, name)


@router.get("")
def list_tokens(service: TheService) -> Items[Token]:
    """The tokens, without their secrets."""
    with service.database.read() as connection:
        return Items(items=tokens.listed(connection))


@router.delete("/{name}", status_code=204)
def revoke_token(service: TheService, name: Name) -> None:
    """Stop a token from working. What it submitted stays."""
    with service.database.write() as connection:
        tokens.revoke(connection, name)
