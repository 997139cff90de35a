"""A folder of RDF files alone."""

from kgzoo.data.layouts import plain
from kgzoo.data.layouts.source import Folder, Source
from kgzoo.data.options import DataOptions
from kgzoo.data.tables.opening import USUAL
from kgzoo.data.tables.rdf import RDF


def matches(folder: Folder) -> bool:
    return bool(folder.with_suffixes(RDF)) and not folder.with_suffixes(USUAL)


def read(folder: Folder, options: DataOptions) -> Source:
    """The files are named as in the plain layout, or there is just one."""
    return plain.read(folder, options)
