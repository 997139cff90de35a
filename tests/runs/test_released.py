"""Run folders that released commits wrote: format 1 at 3909299, and format 2 at 1cc11ec."""

import json
import re
import tarfile
from pathlib import Path

import pytest

import kgzoo
from tests.runs.released import write


@pytest.fixture(scope="module", params=[1, 2], ids="format {}".format)
def root(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(write.__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    assert kgzoo.load(folder / "mf").folder.manifest["format"] == request.param
    return folder


def assert_same_answers(run, file, tolerance):
    found, expected = write.answers(run), json.loads(file.read_text())
    if run.folder.manifest["format"] == 1 and run.model_name in ("EASE", "Popularity"):
        del found["figures"], expected["figures"]  # That release ranked equal scores in another order.
    if "paths" in expected:  # Those releases named other users.
        hidden = {
            re.sub(r"(?<= )u\d+(?= )", "another user", path): weight for path, weight in expected["paths"].items()
        }
        expected["paths"] = hidden
    if "figures" in expected:  # Later releases add figures.
        found["figures"] = {name: found["figures"][name] for name in expected["figures"]}
    assert found == {query: pytest.approx(scores, abs=tolerance) for query, scores in expected.items()}


@pytest.mark.parametrize("name", write.RUNS)
def test_a_run_gives_the_answers_that_it_gave(root, name, tmp_path):
    run = kgzoo.load(root / name)
    assert_same_answers(run, root / f"{name}.json", 1e-4)
    assert run.details["history"]
    if run.predictor.embeddings():
        run.export(tmp_path)
        assert len(list(tmp_path.glob("*.npy"))) >= 2


@pytest.mark.parametrize("name", write.STOPPED)
def test_a_stopped_fit_goes_on_to_the_same_answers(root, name):
    run = write.fit(name, None, resume=root / f"{name}-stopped", trainer={"accelerator": "cpu"})
    assert_same_answers(run, root / f"{name}.json", 1e-3)
