"""Templates and static files, with the headers that confine them."""

import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined

from dropworks import methods
from dropworks.objective import DEFAULT_OBJECTIVE, TARGET_FIELD
from dropworks.tasks import METRICS

STATIC = StaticFiles(directory=Path(__file__).with_name("static"))
_plotly = distribution("plotly")
PLOTLY_URL = f"/plotly-{_plotly.version}.js"
PLOTLY_FILE = Path(str(_plotly.locate_file("plotly/package_data/plotly.min.js")))

# Plotly adds its rules to an empty <style> element, and draws saved images from blobs.
_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; connect-src 'self'; "
        "img-src 'self' data: blob:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TEMPLATES = Environment(
    loader=PackageLoader("dropworks_service.pages"), autoescape=True, undefined=StrictUndefined
)


@cache
def _map_style_ids() -> list[str]:
    """Plotly adds inline styles for maps, against our policy, unless elements have these ids."""
    return re.findall(r'getElementById\("([0-9a-f]{64})"\)', PLOTLY_FILE.read_text("utf-8"))


def _registry() -> dict[str, object]:
    """What the scripts need to know of the metrics, which `static/metrics.js` reads."""
    return {
        "metrics": [
            {"name": name, "unit": metric.unit, "direction": metric.direction}
            for name, metric in METRICS.items()
        ],
        "scheduled": {
            name: meaning
            for method in methods.built_in().values()
            for name, meaning in method.scheduled.items()
        },
        "objective": DEFAULT_OBJECTIVE,
        "target": TARGET_FIELD,
    }


def root(request: Request) -> str:
    """What stands before each of the server's paths in a browser's address: "" or a prefix."""
    return quote(request.scope.get("root_path", ""))


def route_path(request: Request) -> str:
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def render(request: Request, template: str, status: int = 200, **context: object) -> Response:
    context |= {"root": root(request), "plotly_url": PLOTLY_URL, "map_style_ids": _map_style_ids}
    context |= {"registry": _registry()}
    text = _TEMPLATES.get_template(f"{template}.html").render(context)
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HTMLResponse(text, status, _HEADERS | challenge)
