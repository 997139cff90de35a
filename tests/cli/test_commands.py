import csv
import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import yaml

import kgzoo
from kgzoo.cli.main import main
from kgzoo.runs.config import FitConfig
from kgzoo.text import for_spreadsheet
from tests.graphs import clubs, write_tables

HOSTILE = {"i1": "=1+1", "i5": "[bold]<b>x</b>", "i9": "red\x1b[31m"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("source"), {n: t.replace(HOSTILE) for n, t in clubs().items()})


@pytest.fixture(scope="module")
def run(tmp_path_factory, source):
    out = tmp_path_factory.mktemp("run")
    assert main(f"fit --model.epochs 2 --model kgat --data.source {source} --out {out} --wandb disabled".split()) == 0
    return out


@pytest.fixture
def output(capsys):
    def of(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return of


def test_fit_writes_the_run_folder_and_test_repeats_its_figures(run, output):
    assert {"config.yaml", "metrics.json", "report.html", "last.ckpt"} <= {path.name for path in run.iterdir()}
    metrics = json.loads((run / "metrics.json").read_text())
    assert {"val/ndcg@20", "test/recall@20", "test/auc", "test/f1", "fit_seconds"} <= metrics.keys()
    assert json.loads(output("test", run, "--format", "json")).items() <= metrics.items()
    assert f"{metrics['test/ndcg@20']:.4f}" in output("test", run)


def test_json_is_exact_and_other_formats_keep_names_as_text(run, output):
    query = ["recommend", run, "--user", "u0", "--user", "u2", "-k", 40, "--include-known"]
    records = json.loads(output(*query, "--format", "json"))
    expected = kgzoo.load(run).recommend(["u0", "u2"], 40, exclude_known=False)
    pd.testing.assert_frame_equal(pd.DataFrame(records), expected, check_dtype=False)
    assert set(HOSTILE.values()) <= {record["item"] for record in records}
    cells = [row["item"] for row in csv.DictReader(io.StringIO(output(*query, "--format", "csv")))]
    assert cells == [record["item"].replace("=", "'=") for record in records]
    table = output(*query)
    assert ("[bold]<b>x</b>" in table, "red\\x1b[31m" in table, "\x1b" in table) == (True, True, False)


@pytest.mark.parametrize(
    ("cell", "escaped"), [("@x", True), (" =1", True), ("-2+3", True), ("-2", False), ("a=1", False)]
)
def test_only_formulas_are_escaped(cell, escaped):
    assert for_spreadsheet(cell) == "'" * escaped + cell


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_candidates_file_as_windows_saves_it(run, output, tmp_path, encoding):
    (tmp_path / "ids.txt").write_bytes("i2\r\n\r\n i3 \r\n".encode(encoding))
    text = output("recommend", run, "--history", "i0", "--candidates", tmp_path / "ids.txt", "--format", "json")
    assert {record["item"] for record in json.loads(text)} == {"i2", "i3"}


def test_explain_and_export(run, output, tmp_path):
    records = json.loads(output("explain", run, "--user", "u0", "--item", "i4", "--format", "json"))
    assert records[0]["path"] in output("explain", run, "--user", "u0", "--item", "i4")
    assert records[0]["steps"][-1]["to"] == "i4"
    output("export", run, "--to", tmp_path)
    assert len(pd.read_csv(tmp_path / "users.csv")) == 48


def test_an_export_replaces_no_file(run, fit, tmp_path):
    kgzoo.load(run).export(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(kgzoo.KgzooError, match=r"already has export\.json"):
        fit("TransE", "demo-graph", epochs=1).export(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_predict(fit, output):
    run = fit("TransE", "demo-graph", epochs=1)
    head, relation = next(iter(run.data.entities)), next(iter(run.data.relations))
    records = json.loads(
        output("predict", run.path, "--head", head, "--relation", relation, "-k", 2, "--format", "json")
    )
    assert [record["tail"] for record in records] == list(run.predict(head, relation, k=2)["tail"])


def test_check_and_list(source, output):
    summary = json.loads(output("check", source, "--format", "json", "--data.test_fraction", 0))
    counts = {"users": 48, "items": 40, "interactions": 336, "entities": 44, "relations": 1, "triples": 40, "test": 0}
    assert counts.items() <= summary.items()
    assert summary["notes"][0] in output("check", source, "--data.test_fraction", 0)
    assert {"KGAT", "demo-films", "kgat/ml-100k-paper"} <= set(output("list").split())


def test_flags_override_a_file_which_overrides_a_recipe(capsys, tmp_path):
    (tmp_path / "c.yaml").write_text("seed_everything: 5\ndata: {source: music}")
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--seed_everything", "7", "--config", str(tmp_path / "c.yaml"), "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["seed_everything"] == 7
    config = FitConfig(
        ["--model.lr", "0.5", "--config", str(tmp_path / "c.yaml"), "--recipe", "kgat/ml-100k-paper"]
    ).config
    assert (config.model.init_args.lr, config.model.init_args.loss, config.data.source) == (0.5, "bpr", "music")
    (tmp_path / "c.yaml").write_text("recipe: kgat/music\nmodel: KGAT")
    with pytest.raises(kgzoo.KgzooError, match="as the flag --recipe"):
        FitConfig(["-c", str(tmp_path / "c.yaml")])


def test_flags_override_a_recipe_on_either_side(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "fit",
                "--model.lr",
                "0.5",
                "--recipe",
                "kgat/ml-100k-paper",
                "--model",
                "KGAT",
                "--refit",
                "--print_config",
            ]
        )
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["model"]["init_args"]["lr"], config["model"]["init_args"]["loss"], config["refit"]) == (
        0.5,
        "bpr",
        True,
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit", "There is no data to read"),
        ("fit --model KGAT", "--data.source"),
        ("fit --model KGTA --data.source demo-films", "Nearest: 'KGAT'"),
        ("fit --model KGAT --data.source demo-flims", "demo-films"),
        ("fit --recipe kgat/ml100k", "Nearest: 'kgat/ml-100k'"),
        ("fit --model KGAT --data.source demo-films --model.dimm 3", "dimm"),
        ("fit --model KGAT --data.source demo-films --model.dim 0", "dim must be above 0"),
        ("fit --model KGAT --data.source demo-films --model.loss hinge", "hinge"),
        ("fit --model KGAT --data.source demo-films --model.weight_decay -1", "weight_decay"),
        ("fit --model KGAT --data.source demo-films --trainer.accelerator tpu", "--trainer"),
        ("fit --model KGAT --data.source demo-films --trainer.max_epochs 0", "at least 1 epoch"),
        ("fit --model KGAT --data.source demo-films --trainer.min_epochs 8", "--model.patience"),
        ("fit --model KGAT --data.source demo-films --trainer.limit_train_batches 0.5", "whole number"),
        ("fit --model KGAT --data.source demo-films --trainer.precision bf16-true", "bf16-mixed"),
        ("fit --model KGAT --data.source demo-films --trainer.strategy ddp_spawn", "strategy ddp"),
        ("fit --model KGAT --rec kgat/music-light", "--rec"),
        ("fit --model KGAT --data.source demo-films --trainer.devices 0,1 --trainer.accelerator cpu", "--trainer"),
        ("fit --config missing.yaml", "missing.yaml"),
        ("fit --resume nowhere", "no run folder"),
        ("recommend nowhere", "no run folder"),
        ("recommend RUN --user u99x", "Nearest"),
        ("recommend RUN --candidates missing.txt", "missing.txt"),
        ("recommend RUN -k 1 -k 2", "-k is given twice"),
        ("recommend RUN --candidates a.txt --candidates b.txt", "--candidates is given twice"),
        ("predict RUN --head a --relation r --head=b", "--head is given twice"),
        ("explain RUN --user u1 --item i1 --item i2", "--item is given twice"),
        ("export RUN --to a --to b", "--to is given twice"),
        ("test RUN --format csv --format json", "--format is given twice"),
        ("explain RUN --user u1", "a user and an item"),
        ("check nowhere", "not a folder"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(run, command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command.replace("RUN", str(run)).split()) == 1
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines()), list(tmp_path.iterdir())) == ("", 1, [])
    assert message in err


@pytest.mark.parametrize(
    "command", ["--help", "list", "check demo-films", "recommend RUN --user u1", "explain RUN --user u1 --item i13"]
)
def test_starts_without_torch(run, command):
    arguments = command.replace("RUN", str(run)).split()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kgzoo", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "kgzoo.cli.main" in imported, "torch" in imported) == (0, True, False)


AWKWARD = ["tea\r=2*3", "two\nlines", 'a "b", c', "Łódź 茶 🍵"]


@pytest.fixture(scope="module")
def awkward(fit):
    rows = pd.DataFrame([(f"u{user}", item) for user in range(3) for item in AWKWARD], columns=["user", "item"])
    return fit("MF", rows, epochs=1, dim=4, data_options={"valid_fraction": 0.0, "test_fraction": 0.0})


def command(*arguments, **variables):
    return {"args": [sys.executable, "-m", "kgzoo", *map(str, arguments)], "env": os.environ | variables}


@pytest.mark.parametrize("form", ["csv", "json", "table"])
def test_names_come_out_whole_in_any_locale(awkward, form):
    query = ["recommend", awkward.path, "--user", "u0", "--include-known", "--format", form]
    text = subprocess.check_output(**command(*query, PYTHONIOENCODING="ascii")).decode()
    if form == "table":
        assert (AWKWARD[-1] in text, len(text.splitlines())) == (True, 2 + len(AWKWARD))
    else:
        records = json.loads(text) if form == "json" else csv.DictReader(io.StringIO(text, newline=""))
        assert sorted(record["item"] for record in records) == sorted(AWKWARD)


def test_names_come_out_whole_in_a_message_and_in_an_export(awkward, tmp_path):
    query = command("recommend", awkward.path, "--user", "Żaneta", PYTHONIOENCODING="ascii")
    assert "'Żaneta'" in subprocess.run(**query, capture_output=True).stderr.decode()
    awkward.export(tmp_path)
    with (tmp_path / "items.csv").open(encoding="utf-8", newline="") as file:
        assert sorted(row["id"] for row in csv.DictReader(file)) == sorted(AWKWARD)


def test_a_fit_outlasts_the_reader_of_its_output(source, tmp_path):
    flags = ["--model", "MF", "--model.epochs", 3, "--trainer.enable_model_summary", "true", "--wandb", "disabled"]
    reader, writer = os.pipe()
    os.close(reader)
    for arguments in (["fit", *flags, "--data.source", source, "--out", tmp_path], ["recommend", tmp_path]):
        assert subprocess.run(**command(*arguments), stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    assert len(kgzoo.load(tmp_path).details["history"]) == 3


def test_a_log_has_each_validation_figure_once_and_with_its_epoch(fit, capsys):
    run = fit("TransE", "demo-graph", epochs=20, check_every=7, width=8, trainer={"enable_progress_bar": True})
    figures = [row.get("val/mrr") for row in run.details["history"]]
    lines = [line.split("  ") for line in capsys.readouterr().err.splitlines() if "val/" in line]
    assert [(line[0], line[2]) for line in lines] == [
        ("train: epoch 8/20", f"val/mrr {figures[6]:.4f} (epoch 7)"),
        ("train: epoch 14/20", f"val/mrr {figures[13]:.4f}"),
        ("train: epoch 20/20", f"val/mrr {figures[19]:.4f}"),
    ]
