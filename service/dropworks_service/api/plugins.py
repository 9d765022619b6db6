"""Routes for plugins. Any token lists them, and only the server's own changes them."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import AfterValidator, ValidationError

from dropworks.schemas import Items, PluginEntry, PluginFile
from dropworks.validation import Problem, SpecError, Text
from dropworks_service import plugins
from dropworks_service.api.dependencies import TheService, chunks, require_admin, schema_of
from dropworks_service.plugins.files import MAX_SOURCE_BYTES

router = APIRouter(prefix="/plugins", tags=["plugins"])

# JSON writes a byte of the source as up to six, and the descriptions come on top of that.
_MAX_BODY_BYTES = 8 * MAX_SOURCE_BYTES
_BODY = {"required": True, "content": {"application/json": {"schema": schema_of(PluginFile)}}}


def _python_file(name: str) -> str:
    if not name.endswith(".py") or "\\" in name:
        raise ValueError("should be the name of a Python file, such as my_work.py")
    return name


def _require_allowed(service: TheService) -> None:
    plugins.check_allowed(service)


async def _upload(request: Request) -> PluginFile:
    """Read here, since FastAPI would take in a body of any size before it checks the token."""
    body = [chunk async for chunk in chunks(request, _MAX_BODY_BYTES, "send a smaller file")]
    try:
        return await run_in_threadpool(PluginFile.model_validate_json, b"".join(body))
    except ValidationError as error:
        raise SpecError(*map(Problem.from_pydantic, error.errors())) from None


_GUARDS = [Depends(require_admin), Depends(_require_allowed)]
_NAME = Path(description="The file's name, without its folder.")


@router.get("")
def list_plugins(service: TheService) -> Items[PluginEntry]:
    """The models, methods and data sets that files have added, at their latest versions."""
    with service.database.read() as connection:
        return Items(items=plugins.listed(connection))


@router.put("/{file}", dependencies=_GUARDS, openapi_extra={"requestBody": _BODY})
def add_plugins(
    service: TheService,
    file: Annotated[Text, AfterValidator(_python_file), _NAME],
    upload: Annotated[PluginFile, Depends(_upload)],
) -> Items[PluginEntry]:
    """Add a file, or a new version of it. The server stores the source, and runners run it."""
    return Items(items=plugins.add(service, file, upload))


@router.delete("/{file}", status_code=204, dependencies=_GUARDS)
def remove_plugins(service: TheService, file: Annotated[Text, _NAME]) -> None:
    """Stop new specs from naming a file's plugins. What was submitted keeps its versions."""
    with service.database.write() as connection:
        plugins.remove(connection, file)
