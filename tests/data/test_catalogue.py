"""Named data: the demos, the published counts, and downloads from a server on this machine."""

import hashlib
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from kgzoo.data.catalogue import CATALOGUE, Entry
from kgzoo.data.loading import load
from kgzoo.data.summary import summarise
from kgzoo.errors import KgzooError
from tests.data.support import FACTS, TRIPLES, facts, notes, write

PUBLISHED = {
    "umls": ({"train": 5216, "valid": 652, "test": 661, "entities": 135, "relations": 46}, "as given"),
    "kinship": ({"train": 8544, "valid": 1068, "test": 1074}, "as given"),
    "wn18rr": ({"train": 86835, "valid": 3034, "test": 3134}, "Test has 210 rows"),
    "fb15k-237": ({"train": 272115, "valid": 17535, "test": 20466, "relations": 237}, "Test has 28 rows"),
    "nell-995": ({"train": 149678, "valid": 543, "test": 3992}, "Test has 1,159 rows"),
    "ml-100k": ({"interactions": 100000, "triples": 91631}, "covers 1,598 of 1,682 items"),
    "music": ({"users": 1872, "items": 3846, "interactions": 21173, "triples": 15518}, "21,173 fixed negatives"),
    "ml-100k-fixed": ({"train": 78836, "valid": 9359, "test": 9359}, "Layout: recbole"),
    "ml-1m-dbpedia": ({"train": 556989, "valid": 190063, "test": 185241, "triples": 193089}, "12,432 repeated triples"),
    "last-fm-part": ({"items": 48123, "interactions": 299915 + 104580, "test": 104580, "triples": 464567}, "kgat"),
    "amazon-book-no-kg": ({"users": 70679, "items": 24915}, "88 lines with a user and no item"),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_counts(real_data, name):
    folder, (counts, note) = real_data(name), PUBLISHED[name]
    data = load(name if name in CATALOGUE and CATALOGUE[name].on_disk else folder)
    assert {key: summarise(data)[key] for key in counts} == counts
    assert note in notes(data)
    assert "Not as published" not in notes(data)


def test_music_follows_the_papers_protocol(real_data):
    real_data("music")
    data = load("music")
    sizes = [len(positives) + len(negatives) for positives, negatives in zip(data.splits, data.negatives, strict=True)]
    assert sizes == [25408, 8469, 8469]
    assert load("music", sample_negatives=False).negatives is None


def test_demo_films_has_tastes_that_follow_its_graph():
    data = load("demo-films")
    features = np.zeros((len(data.items), len(data.entities)))
    features[data.triples[:, 0], data.triples[:, 2]] = 1
    watched = np.zeros((len(data.users), len(data.items)))
    watched[tuple(data.splits.train.T)] = 1

    def recall(scores):
        top = np.argsort(np.where(watched, np.inf, -scores), axis=1, kind="stable")[:, :10]
        return np.mean([item in top[user] for user, item in data.splits.test])

    by_graph, by_other_users = recall(watched @ features @ features.T), recall(watched @ watched.T @ watched)
    shuffled = np.random.default_rng(0).permutation(features)
    assert by_graph > 1.1 * by_other_users
    assert by_other_users > 5 * max(recall(watched.sum(axis=0)), recall(watched @ shuffled @ shuffled.T))
    assert len(set(np.concatenate(data.splits)[:, 1])) < len(data.items)
    assert "synthetic" in data.notes[0]


def test_demo_graph_has_inverse_symmetric_and_composed_relations():
    data = load("demo-graph")
    known = facts(data)
    of = {relation: {(head, tail) for head, kind, tail in known if kind == relation} for relation in data.relations}
    assert of["child_of"] == {(child, parent) for parent, child in of["parent_of"]}
    assert of["married_to"] == {(other, one) for one, other in of["married_to"]}
    assert of["grandparent_of"] == {(a, d) for a, b in of["parent_of"] for c, d in of["parent_of"] if b == c}
    assert "synthetic" in data.notes[0]


def test_options_and_the_catalogue_import_nothing_heavy():
    code = "import sys, kgzoo.data.options, kgzoo.data.catalogue; print({'numpy', 'pandas', 'torch'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        kind = self.path.split("/")[1]
        if kind == "shaky":
            kind = ["busy", "crowded", "cut", "whole"][len(self.server.requests) - 1]
        self.send_response({"absent": 404, "busy": 503, "crowded": 429}.get(kind, 200))
        self.send_header("Content-Length", str(len(TRIPLES)))
        self.end_headers()
        self.wfile.write({"cut": TRIPLES[:20], "changed": TRIPLES.upper()}.get(kind, TRIPLES).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def waits(monkeypatch):
    """The seconds that pooch has asked to sleep, which it is spared."""
    asked = []
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=asked.append))
    return asked


@pytest.fixture
def publish(monkeypatch, tmp_path, waits):
    """Puts an entry `toy` in the catalogue, whose server behaves as `kind` says."""
    monkeypatch.setenv("KGZOO_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def entry(kind):
            files = {"triples.csv": hashlib.sha256(TRIPLES.encode()).hexdigest()}
            toy = Entry("toy", "link", "A toy", "Us", f"http://127.0.0.1:{server.server_port}/{kind}", files)
            # A file with no checksum shows that a cut is noticed without one.
            monkeypatch.setitem(CATALOGUE, "toy", replace(toy, files=dict.fromkeys(files)) if kind == "cut" else toy)
            return CATALOGUE["toy"], server.requests

        yield entry
        server.shutdown()


def test_a_download_shows_progress_and_happens_once(publish, capsys):
    entry, requests = publish("whole")
    assert not entry.on_disk
    assert facts(load("toy")) == facts(load("TOY")) == FACTS
    assert (entry.on_disk, requests) == (True, ["/whole/triples.csv"])
    printed = capsys.readouterr()
    assert (printed.out, "100%" in printed.err) == ("", True)


def test_a_download_outlasts_passing_faults(publish, waits):
    entry, _ = publish("shaky")
    assert facts(load("toy")) == FACTS
    assert (waits, [path.name for path in entry.folder.iterdir()]) == ([1, 2, 3], ["triples.csv"])


@pytest.mark.parametrize(
    ("kind", "cause", "tries"),
    [("absent", "answered 404", 1), ("busy", "answered 503", 4), ("changed", "checksum", 4), ("cut", "connection", 4)],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(publish, kind, cause, tries):
    entry, requests = publish(kind)
    with pytest.raises(KgzooError, match=cause) as failure:
        load("toy")
    assert len(requests) == tries
    assert f"put these files in {entry.folder} " in str(failure.value)
    assert f"{entry.url}/triples.csv" in str(failure.value)
    assert not list(entry.folder.iterdir())


def test_a_file_put_there_by_hand_is_used_and_checked(publish):
    entry, requests = publish("absent")
    write(entry.folder, {"triples.csv": f"{TRIPLES}a,b,c\n"})
    assert "Not as published: triples.csv" in notes(load("toy"))
    assert not requests
