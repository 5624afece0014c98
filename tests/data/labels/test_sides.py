import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TINY, TINY_FLAGS, ltss, photo, quick_run, refusal, save, stripes, text_of, write
from ltss_data.formats.known_readers import download_table
from ltss_data.labels.classes import ClassTable
from ltss_data.labels.sides import find_sides
from ltss_train import plan
from ltss_train.data.loader import Batches


def sides(*names):
    return find_sides(ClassTable.numbered(names))


@pytest.mark.parametrize(
    "pair",
    [
        ("front_left_door", "front_right_door"),
        ("Left-arm", "Right-arm"),
        ("leftShoe", "rightShoe"),
        ("l_eye", "r_eye"),
        ("eye_L", "eye_R"),
        ("LEFT LUNG", "right lung"),
        ("left eye", "eye_R"),
        ("kidney (left)", "kidney (right)"),
        ("LArm", "RArm"),
        ("HandL", "HandR"),
        ("leftarm", "rightarm"),
        ("rib_left_1", "rib_right_1"),
        ("turn_left2", "turn_right2"),
        ("lfoot", "rfoot"),
        ("luarm", "ruarm"),
        ("Lfemur", "Rfemur"),
        ("femurl", "femurr"),
        ("lft_arm", "rgt_arm"),
        ("wheel_FL", "wheel_FR"),
        ("left of right", "right of left"),
        ("Tür links", "Tür rechts"),
        ("main gauche", "main droite"),
        ("左手", "右手"),
    ],
)
def test_partners_are_found_in_any_spelling(pair):
    found = sides("background", *pair)
    assert ([set(members) for members in found.pairs], found.unpaired) == ([{1, 2}], [])


def test_words_that_only_look_sided_are_left_alone():
    names = [
        "lock",
        "rock",
        "lamp",
        "ramp",
        "load",
        "road",
        "light",
        "leftovers",
        "copyright",
        "upright",
        "t-shirt",
        "rear door",
    ]
    assert sides(*names) == sides(*"ABLR") == sides("type K", "type J", "type L", "type R") == ([], [])


def test_a_side_without_a_partner_is_named_and_declared_pairs_stay():
    table = ClassTable(["left door", "right mirror", "port", "starboard", "l_eye", "r_eye"], flip_pairs=[(2, 3)])
    assert find_sides(table) == ([(2, 3), (4, 5)], [0, 1])


def test_directions_are_no_alphabet():
    assert sides("door_l", "door_r", "door_f", "door_b") == ([(0, 1)], [])


@pytest.mark.parametrize("names", [["lefthand"], ["leye"], ["leftarm", "rightleg"], ["wheel_FL", "wheel_RL"]])
def test_a_glued_side_without_a_partner(names):
    assert sides(*names) == ([], list(range(len(names))))


def test_the_names_of_mhp_give_its_published_pairs():
    assert find_sides(download_table("mhp-v2")) == ([(left, left + 1) for left in (5, 7, 22, 24, 26, 28, 30, 32)], [])


@pytest.mark.parametrize("name", ["ade20k", "ade20k-full", "coco-stuff", "cityscapes", "voc"])
def test_the_other_benchmarks_keep_their_plain_flip(name):
    assert find_sides(download_table(name)) == ([], [])


@given(st.lists(st.lists(st.sampled_from(["left", "right", "L", "r", "door", "FL", "FR"]), max_size=3).map("_".join)))
def test_mirroring_twice_changes_no_class(names):
    mirrored = ClassTable(names, flip_pairs=sides(*names).pairs).flipped_ids()
    assert mirrored[mirrored].tolist() == [*range(len(names)), -1]


def doors(*names):
    write("cars/classes.txt", "\n".join(names))
    for name in ("train/a", "train/b", "val/c"):
        photo(f"cars/images/{name}.png", mask := stripes(1, 0, 2))
        save(f"cars/masks/{name}.png", mask)
    return "cars"


def leftmost_labels(data):
    stages = plan(data, **TINY)
    batches = Batches(stages.split, stages.settings, [])
    return {int(batches.crop(position, 0)[0].labels[0, 0]) for position in range(20)}


def test_the_left_door_is_never_taught_on_the_right():
    data = doors("body", "front_left_door", "front_right_door")
    assert leftmost_labels(data) == {1}
    assert "front_left_door ↔ front_right_door" in text_of("train", data, *TINY_FLAGS, "--dry-run")
    assert quick_run(data).record.classes.flip_pairs == [(1, 2)]
    assert leftmost_labels(doors("body", "door", "window")) == {1, 2}


def test_a_side_without_a_partner_turns_mirroring_off():
    data = doors("body", "left_door", "window")
    assert leftmost_labels(data) == {1}
    assert "not mirrored" in text_of("train", data, *TINY_FLAGS, "--dry-run")
    assert ltss("train", data, *TINY_FLAGS, "--dry-run", "--flip")["settings"]["flip"] is True
    assert "left_door" in refusal("eval", quick_run(data).folder, "--flip")


def test_no_flip_holds_for_pasted_objects_too():
    data = doors("body", "left_door", "right_door")
    save("pool/left_door/a.png", np.full((20, 20, 4), 255))
    stages = plan(data, method="x-paste", flip=False, **TINY, **{"x-paste": {"pool": "pool"}})
    batches = Batches(stages.split, stages.settings, stages.pastes)
    assert not any((batches.crop(position, 0)[0].labels[:, :20] == 2).any() for position in range(10))
