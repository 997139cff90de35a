import pytest
from hypothesis import given, strategies as st

from kgzoo.tracking import curves

HISTORY = [
    {"epoch": 1, "stage": "first", "train/loss": 9.0, "train/a_loss": 9.0, "val/mrr": 0.9},
    {"epoch": 2, "stage": "last", "train/loss": 2.0, "train/a_loss": 2.0, "val/mrr": 0.5},
    {"epoch": 3, "stage": "last", "train/loss": 1.5, "train/a_loss": 1.5},
    {"epoch": 4, "stage": "last", "train/loss": 1.0, "train/a_loss": 1.0, "val/mrr": 0.5},
]
figures = st.floats(-1e9, 1e9).map(lambda value: round(value, 9))


def test_each_stage_has_its_own_line_and_a_loss_with_one_part_one_chart():
    validation, loss = curves.curves_of(HISTORY)
    assert (validation.key, loss.key) == ("val/mrr", "train/loss")
    assert [(band.name, len(band.points)) for band in validation.bands] == [("first", 1), ("last", 2)]
    heights = [y for band in loss.bands for _, y in band.points]
    assert heights == sorted(heights)


def test_the_mark_is_on_the_weights_that_were_kept():
    assert curves.curves_of(HISTORY)[0].best[2:] == (0.5, 4)


@given(st.lists(figures, min_size=1, max_size=30))
def test_every_point_lies_inside_the_axes(losses):
    history = [{"epoch": epoch, "stage": "train", "train/loss": loss} for epoch, loss in enumerate(losses, 1)]
    (curve,) = curves.curves_of(history)
    assert 2 <= len(curve.y_ticks) <= 8
    for x, y in curve.bands[0].points:
        assert curves.LEFT <= x <= curves.RIGHT
        assert curves.TOP <= y <= curves.BOTTOM


def test_ticks_are_round():
    assert curves.round_ticks(0.23, 0.41) == pytest.approx([0.2, 0.25, 0.3, 0.35, 0.4, 0.45])
