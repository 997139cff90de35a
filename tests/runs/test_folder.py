"""The run folder: edited files, other people's files, and resuming a finished run."""

import json
import shutil

import pytest
from pytorch_lightning.callbacks import LambdaCallback

import kgzoo
from kgzoo import KgzooError
from kgzoo.cli.main import main
from kgzoo.runs.folder import RunFolder
from tests.graphs import clubs, given_splits, write_tables

GONE = object()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("source"), given_splits(clubs()))


@pytest.fixture(scope="module")
def whole(fit, source):
    return fit("MF", source, epochs=1, dim=4, refit=False)


@pytest.fixture
def edited(whole, tmp_path):
    def with_value(name, keys, value):
        file = shutil.copytree(whole.path, tmp_path / "run") / name
        content = part = json.loads(file.read_text())
        for key in keys[:-1]:
            part = part[key]
        part.pop(keys[-1]) if value is GONE else part.update({keys[-1]: value})
        file.write_text(json.dumps(content))
        return file.parent

    return with_value


@pytest.mark.parametrize("key", ["format", "class", "task", "model", "settings", "refit", "files"])
@pytest.mark.parametrize("value", [GONE, None, [], "other", 0], ids=["gone", "null", "list", "text", "zero"])
def test_an_edited_manifest_is_named(edited, key, value):
    with pytest.raises(KgzooError, match=r"run\.json"):
        kgzoo.load(edited("run.json", [key], value)).test()


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["format"], True),
        (["task"], "link"),
        (["settings", "dim"], 5),
        (["settings", "dim"], "four"),
        (["settings", "dim"], 2.5),
        (["settings", "lr"], -1),
        (["settings", "cutoffs"], 3),
        (["settings", "colour"], "red"),
        (["files", "weights.safetensors"], GONE),
        (["files", "data.safetensors"], None),
        (["files", "details.json"], GONE),
    ],
)
def test_an_edit_within_the_manifest_is_named(edited, keys, value):
    with pytest.raises(KgzooError, match=r"run\.json"):
        run = kgzoo.load(edited("run.json", keys, value))
        assert run.test() and run.details


@pytest.mark.parametrize(("key", "value"), [("fit_seconds", GONE), ("fit_seconds", "long"), ("test/auc", [1])])
def test_edited_figures_are_named(edited, key, value, capsys):
    assert main(["fit", "--resume", str(edited("metrics.json", [key], value))]) == 1
    assert "metrics.json is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "value"), [(["model"], GONE), (["model"], 3), (["model", "init_args"], []), (["data"], None)]
)
def test_an_edited_start_is_named(fit, edited, keys, value):
    folder = edited("started.json", keys, value)
    (folder / "run.json").unlink()
    with pytest.raises(KgzooError, match=r"started\.json is damaged"):
        fit(resume=folder)


@pytest.mark.parametrize("wandb", ["disabled", "offline"])
@pytest.mark.parametrize("theirs", [[], ["notes.txt", "plots/loss.png", "model/mine.txt", "wandb/mine.txt"]], ids=len)
def test_a_failed_fit_takes_away_only_its_own_files(fit, source, tmp_path, wandb, theirs):
    def write(*_):
        for name in theirs:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text("mine")

    with pytest.raises(KgzooError, match="not finite"):
        fit("KGAT", source, tmp_path, lr=1e30, wandb=wandb, trainer={"callbacks": LambdaCallback(on_train_start=write)})
    kept = {tmp_path / name for name in theirs}
    assert set(tmp_path.rglob("*")) == (kept | {path.parent for path in kept}) - {tmp_path}


def test_resuming_clears_away_only_its_own_half_written_files(tmp_path):
    ours, theirs = (
        [".last.ckpt.41.part", "model/.items.arrow.41.part"],
        [".film.mkv.2.part", "model/.x.part", "a/.b.1.part"],
    )
    for name in ours + theirs:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    RunFolder(tmp_path).tidy()
    assert set(tmp_path.rglob("*.part")) == {tmp_path / name for name in theirs}


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"data": "demo-films"}, "--data.source"),
        ({"data": clubs()}, "--data.source"),
        ({"data_options": {"split_seed": 4}}, "--data.split_seed"),
        ({"epochs": 9}, "--model"),
        ({"seed_everything": 3}, "--seed_everything"),
        ({"refit": True}, "--refit"),
        ({"trainer": {"max_steps": 2}}, "--trainer.max_steps"),
    ],
)
def test_a_finished_run_is_not_resumed_with_a_change(fit, whole, change, flag):
    with pytest.raises(KgzooError, match=f"already finished, so --resume cannot change {flag}"):
        fit(resume=whole.path, **change)


def test_a_finished_run_is_resumed_with_the_same_rows_or_none(fit, tmp_path):
    source = write_tables(tmp_path / "data", clubs())
    from_files, from_frames = fit("Popularity", source), fit("Popularity", clubs())
    assert fit("Popularity", source, resume=from_files.path).metrics == from_files.metrics
    assert fit(data=clubs(), resume=from_frames.path).metrics == from_frames.metrics
    write_tables(source, clubs(seed=1))
    for options in ({"resume": from_files.path}, {"resume": from_frames.path, "data": clubs(seed=1)}):
        with pytest.raises(KgzooError, match="data has changed"):
            fit(**options)
    shutil.rmtree(source)
    assert main(["fit", "--resume", str(from_files.path)]) == 0
