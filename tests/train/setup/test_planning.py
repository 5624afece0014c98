import pytest

from helpers import TINY, write
from ltss_data import InputError
from ltss_train import plan


def test_as_many_queries_as_targets_are_enough():
    labels = write("list.txt", "a 0 1 2\nb 0\n")
    assert plan(labels, queries=3, **TINY).settings.queries == 3
    with pytest.raises(InputError, match="image a has 3 classes"):
        plan(labels, queries=2, **TINY)


@pytest.mark.parametrize(
    ("key", "value", "idle_with", "used_with"),
    [
        ("no_object_weight", 0.2, {"method": "seesaw"}, {}),
        ("no_object_weight", 0.2, {"model": "semantic-fpn"}, {}),
        ("queries", 30, {"model": "semantic-fpn"}, {}),
        ("layer_decay", 0.5, {}, {"backbone": "test_vit"}),
        ("mask_normaliser", "matches", {}, {"method": "fm"}),
        ("eval_every", 10, {"steps": 9}, {"steps": 10}),
        ("micro_batch", 4, {"batch_size": 4}, {"batch_size": 5}),
    ],
    ids=str,
)
def test_a_setting_that_does_nothing_is_pointed_out(scenes, caplog, key, value, idle_with, used_with):
    plan(scenes, **{key: value}, **used_with, **TINY)
    assert "no effect" not in caplog.text
    plan(scenes, **{key: value}, **idle_with, **TINY)
    assert f"`{key}` has no effect" in caplog.text
