"""The KGCN authors' layout, before or after their preprocessing."""

from dataclasses import replace

from kgzoo.data.layouts.numeric import NumberLines
from kgzoo.data.layouts.source import Folder, Source
from kgzoo.data.options import DataOptions, flag
from kgzoo.data.tables.opening import USUAL
from kgzoo.errors import KgzooError

LINKS = "item_index2entity_id.txt"


def read(folder: Folder, options: DataOptions) -> Source:
    if ratings := folder.find("ratings_final.txt"):
        graph = folder.require("kg_final.txt", "kgcn")
        return Source(
            {
                "interactions": NumberLines.read(ratings, options).sheet("user", "item", "label"),
                "triples": NumberLines.read(graph, options).sheet("head", "relation", "tail"),
            }
        )
    source = Source(
        {"triples": folder.require("kg.txt", "kgcn"), "links": folder.require(LINKS, "kgcn")}, linked_items_only=True
    )
    for table, header in (("triples", ["head", "relation", "tail"]), ("links", ["item", "entity"])):
        sheet = source.open(table, (table,), options)
        source.tables[table] = replace(sheet, header=header) if len(sheet.columns) == len(header) else sheet
    if options.interactions is None and options.train is None:
        ratings = folder.find("user_artists.dat", *(f"*ratings{suffix}" for suffix in USUAL))
        if ratings is None:
            raise KgzooError(
                f"{folder.path} has no ratings file, such as ratings.csv or user_artists.dat. "
                f"Put it there, or name it with {flag('interactions')}."
            )
        source.tables["interactions"] = ratings
    return source
