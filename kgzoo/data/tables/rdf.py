"""RDF, as N-Triples or Turtle."""

import re
from pathlib import Path

from kgzoo.data.options import DataOptions
from kgzoo.data.tables.sheet import Sheet
from kgzoo.data.tables.text import read_text, unpacked_name
from kgzoo.data.wording import count
from kgzoo.errors import KgzooError

RDF = (".nt", ".ttl")


def read_rdf(path: Path, options: DataOptions) -> Sheet:
    import pyoxigraph as ox

    form = ox.RdfFormat.from_extension(unpacked_name(path).suffix[1:])
    assert form is not None
    notes = [f"{path.name}: read as {form.name}."]
    text = read_text(path, options, notes)
    labels = {label.rstrip(b".") for label in re.findall(rb"_:([^\s<>\"',;()\[\]#]+)", text)}
    unnamed: dict[str, str] = {}

    def name(term: object) -> str:
        if isinstance(term, ox.NamedNode):
            return term.value
        if isinstance(term, ox.BlankNode) and term.value.encode() not in labels:
            # The parser names Turtle's [] at random, and a file must give the same ids each time.
            return unnamed.setdefault(term.value, f"_:{path.name}#{len(unnamed) + 1}")
        return str(term)

    rows, literals = [], 0
    try:
        # Published dumps have IRIs that the standard forbids, and here they are only names.
        for triple in ox.parse(text, form, base_iri="file:///", lenient=True):
            if isinstance(triple.object, ox.Literal):
                literals += 1
            else:
                rows.append((name(triple.subject), name(triple.predicate), name(triple.object)))
    except SyntaxError as error:
        raise KgzooError(f"{path}, line {error.lineno}: this is not {form.name}. {error.msg}") from error
    if not rows:
        raise KgzooError(f"{path} has no triple between two entities, and literals are skipped. Give a file with some.")
    heads, relations, tails = zip(*rows, strict=True)
    sheet = Sheet.of(str(path), head=heads, relation=relations, tail=tails)
    sheet.notes.extend(notes)
    if literals:
        sheet.notes.append(f"{path.name}: skipped {count(literals, 'triple')} whose object is a literal.")
    return sheet
