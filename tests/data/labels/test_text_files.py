import pytest

from helpers import ltss, refusal, write
from ltss_data import InputError, open_dataset
from ltss_data.labels.class_files import read_class_table

HEADED = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after": lambda text: text.replace(",", ", "),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "upper-case header": lambda text: text.split("\n", 1)[0].upper() + "\n" + text.split("\n", 1)[1],
    "title": lambda text: "Exported from the label tool, version 2\n\n" + text,
}
variants = pytest.mark.parametrize("change", HEADED.values(), ids=HEADED)


@variants
@pytest.mark.parametrize("text", ["name\nroad\ntraffic light\n", "id,name\n0,road\n1,traffic light\n"])
def test_class_lists(change, text):
    table = read_class_table(write("classes.txt", change(text)))
    assert (table.names, table.numbers) == (["road", "traffic light"], {0: 0, 1: 1})


@variants
def test_colour_tables(change):
    table = read_class_table(write("colours.csv", change("name,r,g,b\nroad,1,0,0\nvoid,0,0,0\ntraffic light,0,1,0\n")))
    assert (table.names, table.colours) == (["road", "traffic light"], {1: 0, 0: -1, 256: 1})


@variants
def test_count_tables(change):
    distribution = open_dataset(write("counts.csv", change("name,count\nroad,1200\ntraffic light,3\n"))).distribution()
    assert (distribution.names, distribution.weights["image"].tolist()) == (["road", "traffic light"], [1200, 3])


@variants
def test_label_lists(change):
    counts = open_dataset(write("list.txt", change("image,labels\nx/a.jpg,0,255\nb.jpg,255\nc.jpg\n"))).split().counts
    assert (counts.ids, counts.names, counts.weights().tolist()) == (["a", "b", "c"], ["0", "255"], [1, 2])


@pytest.mark.parametrize(
    "text",
    [
        "1 0 0\troad\n0 1 0\t\ttraffic light\n",
        "# label:color_rgb:parts:actions\nroad:1,0,0::\ntraffic light:0,1,0::\n",
        "road,1,0,0\ntraffic light,0,1,0\n",
        "#010000 road\n#000100 traffic light\n",
        "0 road 1 0 0\n1 traffic light 0 1 0\n",
        'label,color\nroad,"(1, 0, 0)"\ntraffic light,#000100\n',
    ],
)
def test_forms_of_colour_table(text):
    table = read_class_table(write("table.txt", text))
    assert (table.names, table.colours) == (["road", "traffic light"], {1: 0, 256: 1})


def test_names_may_hold_commas_and_digits():
    names = ["building, edifice", "class 1", "class 2", "3d printer"]
    assert read_class_table(write("classes.txt", "\n".join(names))).names == names


def test_stated_values():
    table = read_class_table(write("classes.txt", "10: car\n5: road\n255: void\n"))
    assert (table.names, table.numbers) == (["road", "car"], {5: 0, 10: 1, 255: -1})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 a\n0 b\n", "given twice"),
        ("background\n1 a\n2 b\n", "line 1"),
        ("name,r,g,b\na,1,2,300\n", "line 2"),
        ("\n", "empty"),
        ("My classes\ncat\ndog\n", "title"),
    ],
)
def test_bad_class_files(text, cause):
    with pytest.raises(InputError, match=cause):
        read_class_table(write("classes.txt", text))


@pytest.mark.parametrize(
    ("text", "level", "expected"),
    [
        ('name,count\na,"1,200"\nb,3\nTotal,"1,203"\n', "image", [1200, 3]),
        ("name;count\na;1 200\nb;3,0\n", "image", [1200, 3]),
        ("name;image_count;pixel_weight\na;2;1,234\nb;1;0,5\n", "pixel", [1.234, 0.5]),
    ],
)
def test_number_spellings(text, level, expected):
    assert open_dataset(write("counts.csv", text)).distribution().weights[level].tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name;count\na;1.200\nb;3\n", "thousands"),
        ("name,count\na,-1\n", "not a count"),
        ("name,count\na,1,200\n", "3 cells"),
        ("a,12\nb,3\n", "name,count"),
        ("cat,100\ndog,10\nbird,10\nfish,10\nx,1\ny,1\n", "name,count"),
        ("name,count\na,1\na,2\n", "has a row already"),
        ("name,train,val\na,1,2\n", "headed"),
        ("My list\na 1 2\nb 1\nc 2\n", "line 1"),
    ],
)
def test_doubtful_tables_are_refused(text, cause):
    assert cause in refusal("gini", write("table.csv", text))


def test_utf16_is_named(tmp_path):
    (tmp_path / "counts.csv").write_text("name,count\na,1\n", encoding="utf-16")
    assert "UTF-8" in refusal("gini", "counts.csv")


def test_a_list_takes_a_known_datasets_names():
    result = ltss("gini", write("list.txt", "a 0 2\nb 0\n"), "--format", "ade20k")
    assert (result["classes"], result["names"][2], result["image"]["absent"]) == (150, "sky", 148)


@pytest.mark.parametrize(
    "text",
    [
        "image,label,width\na,cat,640\nb,dog,480\nc,cat,9\n",
        "label,image\ncat,a.jpg\ndog,b.jpg\ncat,c.jpg\n",
        ",image,label,weight\n0,a,cat,1\n1,b,dog,2\n2,c,cat,1\n",
        "file,species\na,cat\nb,dog\nc,cat\n",
        "image_name,tags\na,cat dog\nb,cat\n",
        "image,label,split\na,cat,train\nb,dog,Train\nc,cat,train\nd,dog,valid\n",
        "a.jpg cat\nmy b.jpg dog\nc.jpg cat\n",
    ],
)
def test_only_the_label_column_holds_labels(text):
    distribution = open_dataset(write("labels.csv", text)).distribution()
    assert (distribution.names, distribution.weights["image"].tolist()) == (["cat", "dog"], [2, 1])


@pytest.mark.parametrize(
    "text", ["name,description\ncat,a pet\ndog,another\n", '[\n"cat",\n"dog"\n]', '{"0": "cat", "1": "dog"}']
)
def test_other_class_lists(text):
    assert read_class_table(write("classes.txt", text)).names == ["cat", "dog"]


def test_a_count_table_can_ignore_a_class():
    assert ltss("gini", "mhp-v2-lt", "--ignore", "background")["classes"] == 58
