"""Templates and static files, with the headers that confine them."""

from importlib.metadata import version
from pathlib import Path

from fastapi import Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined

STATIC = StaticFiles(directory=Path(__file__).with_name("static"))
PLOTLY_URL = f"/plotly-{version('plotly')}.js"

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


def render(template: str, status: int = 200, **context: object) -> Response:
    text = _TEMPLATES.get_template(f"{template}.html").render(plotly_url=PLOTLY_URL, **context)
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HTMLResponse(text, status, _HEADERS | challenge)
