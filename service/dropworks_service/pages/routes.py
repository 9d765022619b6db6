"""Which page stands at which address."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse

from dropworks.schemas import API
from dropworks_service.api.dependencies import Bearer, TheService, authenticate
from dropworks_service.api.problems import problem
from dropworks_service.errors import Unauthorized
from dropworks_service.pages import login
from dropworks_service.pages.rendering import PLOTLY_FILE, PLOTLY_URL, STATIC, render, route_path

PAGES = {
    "/": "history",
    "/sweeps": "history",
    "/queue": "queue",
    "/experiments/{id}": "experiment",
    "/sweeps/{id}": "sweep",
    "/compare": "compare",
    "/submit": "submit",
    "/docs": "docs",
}

router = APIRouter()


def _page(name: str) -> Callable[..., Awaitable[Response]]:
    async def get_page(request: Request, service: TheService, bearer: Bearer) -> Response:
        path, query = quote(route_path(request)), request.url.query
        try:
            owner = await authenticate(request, service, bearer)
        except Unauthorized:
            return login.form(request, 401, f"{path}?{query}" if query else path)
        return render(request, name, script=name, owner=owner, path=path)

    return get_page


@router.get("/static/{name}", dependencies=[Depends(authenticate)])
async def get_static(request: Request, name: str) -> Response:
    response = await STATIC.get_response(name, request.scope)
    response.headers["Cache-Control"] = "private, no-cache"
    return response


@router.get("/login/base.css")
async def get_login_style(request: Request) -> Response:
    return await get_static(request, "base.css")


@router.get(PLOTLY_URL, dependencies=[Depends(authenticate)])
def get_plotly() -> Response:
    for_good = {"Cache-Control": "private, max-age=31536000, immutable"}
    return FileResponse(PLOTLY_FILE, headers=for_good)


def _not_found(request: Request, _: Exception) -> Response:
    if "text/html" in request.headers.get("accept", "") and not route_path(request).startswith(API):
        return render(request, "missing", 404)
    return problem(404, "There is no such route. /docs lists them.")


def install(app: FastAPI) -> None:
    for path, name in PAGES.items():
        app.add_api_route(path, _page(name), include_in_schema=False)
    for each in (router, login.router):
        app.include_router(each, include_in_schema=False)
    app.add_exception_handler(404, _not_found)
