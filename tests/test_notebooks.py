from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
# What must hold once a notebook has run, in its own names.
CLAIMS = {
    "recommend_and_explain": "comparison['model'][0] == 'PathRanker' and len(paths) and len(served) == 3",
    "complete_a_graph": "comparison['model'][0] == 'PathPredictor' and person in [*lowest['head']] and len(served)",
    "layers_in_your_model": "min(accuracies['KGATConv'], accuracies['KBGATConv']) > accuracies['GATConv']",
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(f"print(bool({CLAIMS[path.stem]}))"))
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs[-1].text == "True\n"
