"""Telling whether a table holds interactions or triples."""

import pyarrow.compute as pc

from kgzoo.data.layouts.finding import LONE
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import DataOptions, Task, flag
from kgzoo.data.tables.headers import REQUIRED, closeness, names_all
from kgzoo.data.tables.sheet import Column, Sheet
from kgzoo.data.tables.values import INTEREST, NUMBER, is_binary
from kgzoo.errors import KgzooError

KINDS: dict[Task, str] = {"recommendation": "interactions", "link": "triples"}
SAMPLE_ROWS = 1000
MOST_RATINGS = 101
# A date, or a number too large to be a rating.
TIME_LIKE = r"^\d{8,}(\.\d+)?$|\d[-/.: ]\w+[-/.:, ]+\d"


def settle_content(source: Source, wanted: Task | None, options: DataOptions) -> Task:
    """Say which task the main table is for, and give a lone table its name."""
    tables = source.tables
    main = next((name for name in ("train", LONE) if name in tables), None)
    if "interactions" in tables:
        return "recommendation"
    if main is None:
        sheet = tables["triples"] = source.open("triples", ("triples",), options)
        _check_not_bare_numbers(sheet, options)
        return "link"
    task = source.task
    if task is None:
        sheet = tables[main] = source.open(main, tuple(KINDS.values()), options)
        companions = bool(tables.keys() & {"triples", "links", "items"})
        task = _by_names(sheet, wanted, options) or _by_cells(sheet, companions, wanted, options)
    if main == LONE:
        if KINDS[task] in tables:
            raise KgzooError(f"The source holds {KINDS[task]}, and so does the file of a flag. Give only one of them.")
        tables[KINDS[task]] = tables.pop(LONE)
    return task


def _by_names(sheet: Sheet, wanted: Task | None, options: DataOptions) -> Task | None:
    named = [task for task, kind in KINDS.items() if names_all(sheet.header or [], kind, options)]
    if all(any(closeness(cell, role) for cell in sheet.header or []) for role in ("named", "attribute", "value")):
        named.append("link")
    return wanted if wanted in named else next(iter(named), None)


def _check_not_bare_numbers(sheet: Sheet, options: DataOptions) -> None:
    told = options.layout == "plain" or any(options.column(role) for kind in KINDS.values() for role in REQUIRED[kind])
    if not told and sheet.header is None and len(sheet.columns) == 3 and all(_all(c, r"^\d+$") for c in sheet.columns):
        raise KgzooError(
            f"{sheet.origin} has three columns of whole numbers and no header. They may be head, relation, tail; or "
            "head, tail, relation; or user, item, rating. Add a header, or number the columns, as with "
            f"{flag('relation_column')} 2 or {flag('user_column')} 1."
        )


def _by_cells(sheet: Sheet, companions: bool, wanted: Task | None, options: DataOptions) -> Task:
    flagged = [task for task, kind in KINDS.items() if any(map(options.column, REQUIRED[kind]))]
    if "recommendation" in flagged or len(sheet.columns) < 3:
        return "recommendation"
    if flagged and not companions:
        return "link"
    if not companions:
        _check_not_bare_numbers(sheet, options)
    labelled = len(sheet.columns) == 4 and wanted != "recommendation" and is_binary(sheet.columns[3])
    bare_three = sheet.header is None and (len(sheet.columns) == 3 or labelled)
    # The third column of interactions is a rating or a time. Tails may be numbers too, but many are also heads.
    scored = _all(sheet.columns[2], f"{NUMBER}|^\\d+,\\d+$|{TIME_LIKE}|^(?i:true|false|{INTEREST})$")
    if companions:
        return "link" if bare_three and not scored and wanted != "recommendation" else "recommendation"
    shared = pc.is_in(sheet.columns[2][:SAMPLE_ROWS].unique(), sheet.columns[0]).true_count
    if bare_three and (not scored or shared > MOST_RATINGS):
        return "link"
    if wanted:
        return wanted
    if sheet.header is None and scored and (len(sheet.columns) > 3 or _all(sheet.columns[1], r"\d")):
        return "recommendation"
    if len(sheet.columns) == 3 and not scored:
        return "link"
    raise KgzooError(
        f"Cannot tell whether {sheet.origin} holds interactions or triples. Give it a header with user and item, or "
        f"with head, relation and tail, or set {flag('user_column')} and {flag('item_column')}, "
        f"or {flag('relation_column')}."
    )


def _all(cells: Column, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells[:SAMPLE_ROWS], pattern)).as_py())
