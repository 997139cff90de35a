"""The page for looking things up, and the page of the API. Neither loads anything from another site."""

import json
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Response
from jinja2 import Environment

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def add_pages(app: FastAPI) -> None:
    for path, (name, kind) in _FILES.items():
        _add(app, path, _text(name), kind)
    template = Environment(autoescape=True).from_string(_text("docs.html"))
    _add(app, "/docs", template.render(routes=_routes(app.openapi())), "text/html")


def _add(app: FastAPI, path: str, content: str, kind: str) -> None:
    @app.get(path, include_in_schema=False)
    async def page() -> Response:
        return Response(content, media_type=kind, headers=_HEADERS)


def _text(name: str) -> str:
    return files("kgzoo.server").joinpath(name).read_text(encoding="utf-8")


def _routes(schema: dict[str, Any]) -> list[dict[str, Any]]:
    routes = []
    for path, methods in schema["paths"].items():
        for method, about in methods.items():
            given = about.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            name = given.get("anyOf", [given])[0].get("$ref", "").rpartition("/")[2]
            body = schema["components"]["schemas"].get(name, {})
            example = json.dumps(body["examples"][0]) if body else None
            routes.append(
                {
                    "title": f"{method.upper()} {path}",
                    "about": about["description"],
                    "example": example,
                    "fields": body.get("properties", {}),
                }
            )
    return routes
