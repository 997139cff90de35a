"""The routes."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow.compute as pc
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError

from kgzoo.errors import DivergedError, KgzooError
from kgzoo.queries.answers import Columns, plain_rows
from kgzoo.runs.run import Run
from kgzoo.server import bodies
from kgzoo.server.current import Current
from kgzoo.server.guard import Guard
from kgzoo.server.pages import add_pages
from kgzoo.tracking.picture import paths_svg

_QUERIES = {"recommend": bodies.Recommend, "similar": bodies.Similar, "predict": bodies.Predict, "score": bodies.Score}
_VOCABULARIES = {"user": "users", "item": "items", "entity": "entities", "relation": "relations"}
_SHORT_JOB, _NAMES, _LONGEST_NOTES = 16, 20, 2000
_RECORDS: Any = {
    200: {
        "description": "A list of records",
        "content": {"application/json": {"schema": {"type": "array", "items": {"type": "object"}}}},
    },
    422: {"description": "Bad input, with its cause in `detail`"},
}


def make_app(current: Current, token: str | None = None) -> FastAPI:
    # FastAPI's own docs pages load their scripts from another site.
    app = FastAPI(title="kgzoo", version=version("kgzoo"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token)
    app.add_exception_handler(KgzooError, _mistake)
    app.add_exception_handler(RequestValidationError, _invalid)
    # More threads would only wait for Python's lock. The shortest jobs take less time than a change of thread.
    short, long = ThreadPoolExecutor(1, "kgzoo-short"), ThreadPoolExecutor(1, "kgzoo-long")

    async def on(lane: ThreadPoolExecutor | None, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(lane, work, *arguments)

    def route(query: str, kind: Any) -> None:
        async def answer(body: kind) -> Response:
            run, arguments = current.run, body.arguments()
            if _is_short(query, arguments):
                return _answered(run, query, arguments)
            return await on(long, _answered, run, query, arguments)

        app.post(f"/{query}", name=query, description=kind.__doc__, responses=_RECORDS)(answer)

    for query, kind in _QUERIES.items():
        route(query, kind)

    @app.post("/explain", description=bodies.Explain.__doc__, responses=_RECORDS)
    async def explain(body: bodies.Explain) -> Response:
        run = current.run
        table = await on(short, lambda: run.explain(**body.arguments()))
        return _records(run, [{name: table[name].to_numpy() for name in table}])

    @app.post("/picture", description="The same paths as an SVG picture.", response_class=Response)
    async def picture(body: bodies.Explain) -> Response:
        run = current.run
        drawn = await on(short, lambda: paths_svg(run.explain(**body.arguments())["steps"].tolist()))
        return Response(drawn, media_type="image/svg+xml", headers=_about(run))

    @app.post("/names", description=bodies.Names.__doc__, responses=_RECORDS)
    async def names(body: bodies.Names) -> Response:
        return await on(short, _matching, current.run, body)

    @app.post("/switch", description=bodies.Switch.__doc__)
    async def switch(body: bodies.Switch | None = None) -> dict[str, Any]:
        await on(None, current.switch, body and body.run)
        return await health()

    @app.get("/health", description="Says that the server is ready, and which run answers.")
    async def health() -> dict[str, Any]:
        run = current.run
        about = {"run": run.folder.name, "model": run.model_name, "task": run.task, "explains": run.can_explain}
        return {"status": "ok", **about, "needs_token": bool(token)}

    add_pages(app)
    return app


def _is_short(query: str, arguments: dict[str, Any]) -> bool:
    if query == "predict" and "queries" not in arguments:
        return "head" in arguments or "tail" in arguments
    batches = [
        arguments[name]
        for name in ("users", "histories", "queries", "triples", "pairs", "item", "entity")
        if name in arguments
    ]
    if query == "recommend" and not batches:
        return bool(arguments.keys() & {"history", "attributes", "new_users"})
    sizes = [len(batch) if isinstance(batch, list | dict) else 1 for batch in batches]
    return 0 < sum(sizes) <= _SHORT_JOB and not (query == "recommend" and "item" in arguments)


def _answered(run: Run, query: str, arguments: dict[str, Any]) -> Response:
    if query == "score" and not arguments:
        raise KgzooError("Give the rows to score, as triples or as pairs.")
    answers, is_search = (
        run.answers(query, **arguments),
        query == "predict" and arguments.keys().isdisjoint(("head", "tail", "queries")),
    )
    rows = answers.queries * (1 if query == "score" or is_search else arguments.get("k", 10))
    if answers.queries > bodies.MOST_QUERIES or rows > bodies.MOST_ANSWERS:
        raise HTTPException(
            413,
            f"This needs {answers.queries:,} queries, and a request may have {bodies.MOST_QUERIES:,}, with "
            f"{bodies.MOST_ANSWERS:,} answers in all. Ask in parts, or use the command line.",
        )
    lookups, headers = answers.lookups, {}
    if lookups.notes:
        headers["Kgzoo-Notes"] = json.dumps(" ".join(lookups.notes)[:_LONGEST_NOTES]).replace("\x7f", "\\u007f")
    if lookups.counts:
        headers["Kgzoo-Unknown"] = json.dumps(lookups.counts)
    return _records(run, list(answers.blocks()), headers)


def _matching(run: Run, body: bodies.Names) -> Response:
    if (vocabulary := getattr(run.data, _VOCABULARIES[body.kind], None)) is None:
        raise KgzooError(f"This {run.model_name} run has no {_VOCABULARIES[body.kind]}.")
    found = np.zeros(len(vocabulary), bool)
    for texts in (each for each in (vocabulary.ids, vocabulary.names) if each is not None):
        found |= pc.match_substring(texts, body.text, ignore_case=True).fill_null(False).to_numpy(False)
    if body.kind == "entity" and run.task == "recommendation" and run.data.personal_entities is not None:
        found[run.data.personal_entities] = False
    rows = np.flatnonzero(found)[:_NAMES]
    return _records(run, [{"id": vocabulary.ids_at(rows), "name": vocabulary.labels_at(rows)}])


def _records(run: Run, blocks: list[Columns], headers: dict[str, str] | None = None) -> Response:
    records = [dict(zip(block, row, strict=True)) for block in blocks for row in plain_rows(block)]
    return Response(json.dumps(records), media_type="application/json", headers=_about(run) | (headers or {}))


def _about(run: Run) -> dict[str, str]:
    return {"Kgzoo-Run": quote(run.folder.name), "Cache-Control": "no-store"}


def _refusal(detail: str, status: int) -> Response:
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


async def _mistake(_request: Request, error: Exception) -> Response:
    return _refusal(str(error), 500 if isinstance(error, DivergedError) else 422)


async def _invalid(_request: Request, error: Any) -> Response:
    """One sentence, and none of the input. Of a field's several forms, the one that came nearest speaks."""
    faults = [each for each in error.errors() if each.get("ctx", {}).get("field_type") != "Tuple"] or error.errors()
    fault = max(faults, key=lambda each: (each["type"] in ("too_long", "string_too_long"), len(each["loc"])))
    if fault["type"] == "json_invalid":
        return _refusal(f"The body is not JSON: {fault['ctx']['error']}.", 400)
    field = fault["loc"][1] if len(fault["loc"]) > 1 else "The body"
    cause = "There is no such argument" if fault["type"] == "extra_forbidden" else fault["msg"].removesuffix(".")
    return _refusal(f"{field:.100}: {cause}. See /docs.", 413 if fault["type"] == "too_long" else 422)
