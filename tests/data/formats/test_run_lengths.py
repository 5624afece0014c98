import numpy as np
import pytest

from helpers import drawn, ltss, photo, refused, write
from ltss_data import ReadOptions, open_dataset


def runs(mask, order="F"):
    edges = np.flatnonzero(np.diff(np.ravel(mask, order), prepend=False, append=False)).reshape(-1, 2)
    return " ".join(f"{start + 1} {stop - start}" for start, stop in edges)


def disc(shape, centre, radius):
    rows, columns = np.indices(shape)
    return np.hypot(rows - centre[0], columns - centre[1]) < radius


@pytest.mark.parametrize("order", "FC")
def test_the_shapes_show_the_direction_and_the_smaller_lies_on_top(order):
    small, large = disc((40, 70), (15, 30), 6), disc((40, 70), (20, 30), 15)
    rows = f"a.jpg,10,{runs(small, order)}\na.jpg,2,{runs(large, order)}\nb.jpg,2,\n"
    write("data/train.csv", "ImageId,ClassId,EncodedPixels\n" + rows)
    write("data/sample_submission.csv", "ImageId,ClassId,EncodedPixels\nc.jpg,2,1 2\n")
    for name in ("train_images/a", "train_images/b", "test_images/c"):
        photo(f"data/{name}.jpg", small)
    split = open_dataset("data").split()
    assert split.classes.names == ["background", "2", "10"] and split.ids == ["a", "b"]
    assert (split.label_map("a") == np.where(small, 2, large)).all() and not split.label_map("b").any()
    assert open_dataset("data", ReadOptions(ignore=10)).split().classes.names == ["background", "2"]


def test_a_square_image_needs_the_direction():
    write("data/masks.csv", "id,rle,height,width\na,1 2 4 1,3,3\n")
    assert "rle-csv:columns" in refused()
    write("data/masks.csv", "id,rle,height,width\na,1 3,3,3\n")
    for direction, rows in (("columns", ["o..", "o..", "o.."]), ("rows", ["ooo", "...", "..."])):
        assert drawn(format=f"rle-csv:{direction}") == rows


def test_the_class_may_follow_the_file_name_and_a_cell_may_be_long():
    stripes = np.indices((300, 400))[0] % 3 == 0
    write("data/train.csv", f"Image_Label;EncodedPixels\r\na_b.jpg_Fish;{runs(stripes)}\r\na_b.jpg_Sugar;NaN\r\n")
    photo("data/a_b.jpg", stripes)
    split = open_dataset("data/train.csv", ReadOptions("rle-csv:columns")).split()
    assert split.classes.names == ["background", "Fish"] and (split.label_map("a_b") == stripes).all()


@pytest.mark.parametrize("cell", ["0 2", "5 2 1 1", "1 2 3", "1 2 11 5", "1 x", "1 99999999999999999999"])
def test_runs_that_do_not_fit_are_refused(cell):
    write("data/train.csv", f"id,rle,height,width\na,{cell},3,4\n")
    assert "train.csv" in refused("data", "--format", "rle-csv:rows")


def test_sizes_come_from_the_pictures():
    write("data/train.csv", "id,rle\na,1 6\n")
    assert "--photos" in refused()
    photo("photos/a.png", np.zeros((3, 8)))
    assert ltss("gini", "data", "--photos", "photos", "--format", "rle-csv:columns")["images"] == 1


def test_a_sheet_as_people_keep_it():
    rows = [
        "Masks of June",
        "",
        "RLE;Label;Height;Width;ID",
        "1 2;Crack;2e+00;4.0;a",
        "5 2;Crack;2;4;a",
        "7 1;crack.;2;4;a",
    ]
    write("data/train.csv", "\n".join([*rows, ";;6;12;Total"]))
    assert (
        drawn(format="rle-csv:rows") == ["CC..", "CCC."]
        and len(open_dataset("data", ReadOptions("rle-csv:rows")).split().ids) == 1
    )


def test_a_column_gives_the_splits():
    write("data/all.csv", "id,rle,height,width,split\na,1 2,2,3,train\nb,1 2,2,3,Validation\n")
    assert open_dataset("data", ReadOptions("rle-csv:rows")).split("val").ids == ["b"]
