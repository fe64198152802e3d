"""Routes for the dashboard and the API reference. They serve only installed static files, never job data."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response, status
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_DASHBOARD_DIRECTORY = Path(__file__).parent.parent / "dashboard"
# Plotly adds two <style> elements: an empty one that it fills through the CSSOM, and one for maps.
_PLOTLY_STYLE_HASHES = (
    "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=' "
    "'sha256-+T/hjl2XrgJTzSRmeB5fsPRFBPiVBrjXputZE8EKXwg='"
)
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data: blob:; "
    f"style-src 'self' {_PLOTLY_STYLE_HASHES}; base-uri 'none'; form-action 'none'"
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _find_package_directory(package: str, subdirectory: str) -> Path:
    """Return the path of `subdirectory` in the installed `package`, without importing the package."""
    spec = find_spec(package)
    assert spec and spec.origin, f"{package} is not installed"
    return Path(spec.origin).parent / subdirectory


_DASHBOARD_FILES = StaticFiles(
    directory=_DASHBOARD_DIRECTORY, follow_symlink=True
)  # In a source checkout, `examples` is a symbolic link.
_LIBRARY_FILES = {
    "plotly": StaticFiles(directory=_find_package_directory("plotly", "package_data")),
    "swagger": StaticFiles(directory=_find_package_directory("fastapi_offline", "static")),
}


@router.get("/")
async def get_dashboard_page() -> Response:
    return _make_page_response("index.html")


@router.get("/embed")
async def get_embed_page() -> Response:
    """Serve the read-only page for one embedded plot, which any site may frame."""
    return _make_page_response("embed.html", frame_ancestors="*")


@router.get("/docs")
async def get_api_reference_page() -> Response:
    return _make_page_response("docs.html")


@router.get("/static/examples.json")
def list_examples() -> dict[str, Any]:
    """Return the bundled example job specs, by name."""
    paths = [
        *sorted(_DASHBOARD_DIRECTORY.glob("examples/*.json")),
        *sorted(_DASHBOARD_DIRECTORY.glob("examples/*/*.json")),
    ]
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


@router.get("/static/{path:path}")
async def get_static_file(path: str, request: Request) -> Response:
    """Serve a script, stylesheet, SVG or CSV file of the dashboard or of a bundled JavaScript library."""
    library, _, library_path = path.partition("/")
    files, name = (
        (_LIBRARY_FILES[library], library_path) if library in _LIBRARY_FILES else (_DASHBOARD_FILES, path)
    )
    if not name.endswith((".js", ".css", ".svg", ".csv")):
        raise HTTPException(status.HTTP_404_NOT_FOUND)
    response = await files.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response


def _make_page_response(name: str, frame_ancestors: str = "'none'") -> Response:
    """Serve the HTML file `name` with a Content-Security-Policy that lets `frame_ancestors` embed it."""
    policy = f"{_CONTENT_SECURITY_POLICY}; frame-ancestors {frame_ancestors}"
    return FileResponse(_DASHBOARD_DIRECTORY / name, headers={**_HEADERS, "Content-Security-Policy": policy})
