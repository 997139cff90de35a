import sys

from tests.graphs import clubs


def test_a_terminal_keeps_one_bar_for_each_stage(fit, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run = fit("KGAT", clubs(), warm_start_epochs=2, epochs=3, refit=False, trainer={"enable_progress_bar": True})
    printed = capsys.readouterr()
    bars = [line.rpartition("\r")[2] for line in printed.err.split("\n") if "epoch" in line]
    assert [bar.partition(": 100%")[0] for bar in bars] == ["warm start: epoch 2/2", "train: epoch 3/3"]
    assert f"val/ndcg@20 {run.details['history'][-1]['val/ndcg@20']:.4f}" in bars[-1]
    assert printed.out == ""
