import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings, strategies as st

import kgzoo
from kgzoo.cli.main import main
from kgzoo.server import bodies
from kgzoo.server.app import make_app
from kgzoo.server.current import Current


@pytest.fixture(scope="module")
def clients(shop_run, graph_run):
    runs = {"shop": shop_run, "graph": graph_run}
    return {name: TestClient(make_app(Current(run.path)), "http://localhost") for name, run in runs.items()}


@pytest.mark.parametrize(
    ("run", "query", "body", "flags"),
    [
        ("shop", "recommend", {"users": ["c1", "nobody"], "k": 3}, "--user c1 --user nobody -k 3"),
        ("shop", "recommend", {"k": 2}, "-k 2"),
        (
            "shop",
            "recommend",
            {"users": "c1", "history": ["p2"], "where": ["price<30"]},
            "--user c1 --history p2 --where price<30",
        ),
        (
            "shop",
            "recommend",
            {"attributes": {"town": "t2"}, "exclude": ["p2", "p6"]},
            "--attribute town=t2 --exclude p2|p6",
        ),
        (
            "shop",
            "recommend",
            {"histories": {"s": ["p1", "p5"], "c2": ["p3"]}},
            "--histories user,item|s,p1|s,p5|c2,p3",
        ),
        ("shop", "recommend", {"candidates": {"c1": ["p2", "p3"]}}, "--candidates user,item|c1,p2|c1,p3"),
        ("shop", "recommend", {"item": "p3"}, "--item p3"),
        ("shop", "similar", {"item": "p3", "where": {"brand": "Dune"}}, "--item p3 --where brand=Dune"),
        ("shop", "score", {"pairs": [["c1", "p2"], {"user": "c1", "item": "gone"}]}, "user,item|c1,p2|c1,gone"),
        ("shop", "explain", {"user": "c1", "item": "p1"}, "--user c1 --item p1"),
        ("graph", "predict", {"head": "parent3a", "relation": "knows"}, "--head parent3a --relation knows"),
        ("graph", "predict", {"relation": "lives_in", "k": 4}, "--relation lives_in -k 4"),
        (
            "graph",
            "predict",
            {"queries": [["elder1", "knows", None], [None, "knows", "elder2"]]},
            "--queries elder1,knows,|,knows,elder2",
        ),
        ("graph", "similar", {"entity": "elder1"}, "--entity elder1"),
        (
            "graph",
            "score",
            {"triples": [["parent3a", "child_of", "elder3"]]},
            "head,relation,tail|parent3a,child_of,elder3",
        ),
        (
            "graph",
            "explain",
            {"head": "parent3a", "relation": "child_of", "tail": "elder3"},
            "--head parent3a --relation child_of --tail elder3",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::kgzoo.SkippedWarning")
def test_the_command_python_and_http_agree(clients, home, run, query, body, flags, tmp_path, capsys):
    flags = flags.split()
    if "|" in flags[-1]:
        (tmp_path / "given.csv").write_text(flags[-1].replace("|", "\n"))
        flags[-1] = str(tmp_path / "given.csv")
    assert main([query, str(home / run), *flags, "--format", "json"]) == 0
    response, (out, notes) = clients[run].post(f"/{query}", json=body), capsys.readouterr()
    assert response.json() == json.loads(out) != []
    assert json.loads(response.headers.get("Kgzoo-Notes", '""')) == notes.strip()
    expected = getattr(kgzoo.load(home / run), query)(**body)
    pd.testing.assert_frame_equal(pd.DataFrame(response.json()), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("query", "body", "status", "cause"),
    [
        ("recommend", {"users": ["c1x"]}, 422, "Nearest: 'c1'"),
        ("recommend", {"user": "c1"}, 422, "user: There is no such argument"),
        ("recommend", {"users": "c1", "k": 0}, 422, "k: "),
        ("recommend", {"users": "c1", "k": bodies.LARGEST_K + 1}, 422, "1000"),
        ("recommend", {"users": ["c1"] * (bodies.MOST_QUERIES + 1)}, 413, "10000"),
        ("recommend", {"users": ["c1"] * 1000, "k": 1000}, 413, "200,000 answers"),
        ("recommend", {"histories": "/a/file.csv"}, 422, "histories: "),
        ("score", {"triples": "/a/file.csv"}, 422, "triples: "),
        ("explain", {"user": "c1", "item": "p1", "picture": "x.svg"}, 422, "picture: There is no such"),
        ("predict", {"head": "a", "relation": "b"}, 422, "answers `recommend`"),
        ("recommend", b"{users", 400, "not JSON"),
        ("recommend", b"[]", 422, "The body"),
        ("recommend", b" " * (bodies.MOST_BYTES + 1), 413, "8,388,608 bytes"),
        ("recommend", (b" " * 2**20 for _ in range(9)), 413, "8,388,608 bytes"),
        ("switch", {"run": "../elsewhere"}, 422, "only to a run in the folder"),
        ("switch", {"run": "x" * 300}, 422, "no run folder"),
        ("score", {}, 422, "Give the rows"),
        ("switch", {"run": "missing"}, 422, "no run folder"),
        ("switch", {"run": "graph"}, 422, "other queries"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_its_cause(clients, query, body, status, cause):
    response = clients["shop"].post(f"/{query}", **{"json" if isinstance(body, dict) else "content": body})
    assert response.status_code == status and cause in response.json()["detail"]
    assert clients["shop"].get("/health").json()["run"] == "shop"


WORDS = st.sampled_from(
    [
        "c1",
        "p1",
        "p2",
        "user",
        "item",
        "head",
        "relation",
        "elder1",
        "knows",
        "brand",
        "town",
        "price<",
        "price>3",
        "",
        "\0",
        "é\n",
    ]
)
JSON = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-1, 3) | st.just(1.5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)


@settings(max_examples=400)
@given(
    st.sampled_from(["shop", "graph"]),
    st.sampled_from(["recommend", "similar", "predict", "score", "explain", "names"]),
    st.data(),
)
def test_no_body_makes_the_server_fail(clients, run, query, data):
    fields = st.sampled_from(list(getattr(bodies, query.title()).model_fields))
    response = clients[run].post(f"/{query}", json=data.draw(st.dictionaries(fields, JSON, max_size=3)))
    assert response.status_code == 200 or (response.status_code == 422 and response.json()["detail"])


def test_the_docs_cover_every_route_and_argument(clients):
    schema, page = clients["shop"].get("/openapi.json").json(), clients["shop"].get("/docs").text
    assert {"/recommend", "/similar", "/predict", "/score", "/explain", "/health"} <= schema["paths"].keys()
    assert all(path in page for path in schema["paths"]) and all(name in page for name in bodies.Recommend.model_fields)


def test_another_address_needs_a_token_and_the_token_is_asked_for(shop_run, clients):
    with pytest.raises(kgzoo.KgzooError, match="KGZOO_TOKEN"):
        kgzoo.serve(shop_run, host="0.0.0.0")
    client = TestClient(make_app(Current(shop_run), "secret"))
    for route in ("recommend", "names", "switch", "picture"):
        for headers in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "secret"}):
            assert client.post(f"/{route}", json={}, headers=headers).status_code == 401
    assert len(client.post("/recommend", json={"users": "c1"}, headers={"Authorization": "Bearer secret"}).json()) == 10
    for headers in ({"Host": "shop.example"}, {"Origin": "http://shop.example"}, {"Origin": "null"}):
        assert clients["shop"].post("/recommend", json={}, headers=headers).status_code == 403


def test_sixteen_clients_get_right_answers_while_the_run_is_switched(shop_run, home, serving):
    more = pd.DataFrame({"customer": [f"c{n}" for n in range(16)], "sku": "p3"})
    runs = {"shop": shop_run, "later": shop_run.update(more, home / "later", quiet=True)}
    lists = {(name, n): run.recommend(f"c{n + 6}")["item"].tolist() for name, run in runs.items() for n in range(16)}
    assert lists["shop", 0] != lists["later", 0]
    (link := home / "current").symlink_to("shop")
    all_asked = threading.Barrier(17, timeout=60)

    def ask(n):
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
            for count in range(10**4):
                response = client.post("/recommend", json={"users": [f"c{n + 6}"]})
                assert [row["item"] for row in response.json()] == lists[response.headers["Kgzoo-Run"], n]
                if response.headers["Kgzoo-Run"] == "later":
                    return count
                if not count:
                    all_asked.wait()
        return 0

    with serving(link) as address, ThreadPoolExecutor(16) as pool:
        counts = pool.map(ask, range(16))
        all_asked.wait()
        link.unlink()
        link.symlink_to("later")
        assert httpx.post(f"{address}/switch", timeout=60, trust_env=False).json()["run"] == "later"
        assert min(counts) > 0
