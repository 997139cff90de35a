"""Reading back a report and an offline W&B run."""

import json
import struct
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 32768, 7
_WHOLE, _LAST = 1, 4


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag == "meta":
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, text):
        self.builder.data(text)


def page_of(folder):
    """The report as an element tree. It fails on a tag that is left open."""
    parser = _Tree()
    parser.feed((folder / "report.html").read_text(encoding="utf-8"))
    return parser.builder.close()


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def section(page, name):
    return page.find(f".//section[@id='{name}']")


def rows_of(element):
    return [[text_of(cell) for cell in row] for row in element.findall(".//tbody/tr")]


class OfflineRun:
    """The newest W&B run in a run folder. Its file is a LevelDB log of protobuf records."""

    def __init__(self, folder):
        self.path = max(folder.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns)
        self.records = list(_records(self.path.read_bytes()))
        self.id = self.of_kind("run")[0].run_id
        self.config = _values(self.of_kind("run")[0].config.update)
        self.history = [_values(row.item) for row in self.of_kind("history")]
        self.summary = {}
        for record in self.records:
            self.summary |= _values(record.history.item) | _values(record.summary.update)

    def of_kind(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]

    def table(self, key):
        stored = json.loads((self.path.parent / "files" / self.summary[key]["path"]).read_bytes())
        return [dict(zip(stored["columns"], row, strict=True)) for row in stored["data"]]


def _records(log):
    position, pending = _HEADER, b""
    while position + _HEADER <= len(log):
        if (left := _BLOCK - position % _BLOCK) < _HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", log, position)
        pending += log[position + _HEADER : position + _HEADER + length]
        position += _HEADER + length
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(pending)
            pending = b""


def _values(items):
    values = {}
    for item in items:
        *parents, name = item.nested_key or [item.key]
        inner = values
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[name] = json.loads(item.value_json)
    return values
