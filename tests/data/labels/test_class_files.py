import random
from pathlib import Path

import pytest

from helpers import ltss, save, stripes, write
from ltss_data import InputError
from ltss_data.labels.class_files import find_class_file, read_class_table


def read(text, name="classes.txt"):
    return read_class_table(str(write(name, text)))


@pytest.mark.parametrize(
    "text",
    [
        "label,mask_code\ncrop,1\nsoil,0\n",
        "label mask_code\ncrop 1\nsoil 0\n",
        "Class;Grey level\ncrop;1\nsoil;0\n",
        "id,name,mask_value\n0,crop,1\n1,soil,0\n",
        ",name,code\n0,crop,1\n1,soil,0\n",
        "index,name,label\n0,crop,1\n1,soil,0\n",
        "class,label\n1,crop\n0,soil\n",
        "value,cover\n1,crop\n0,soil\n",
        "code,description\n1,crop\n0,soil\n",
        'id,name,description\n1,crop,"sown\nin rows"\n0,soil,bare\n',
        "Name,Field trial\n\nid,name\n1,crop\n0,soil\n",
        "| id | name |\n|---|---|\n| 1 | crop |\n| 0 | soil |\n",
        "```csv\nid,name\n1,crop\n0,soil\n```\n",
        "id,name\n1,crop\n0,soil\nTotal,2\n",
        "id,name\n,Total\n1,crop\n0,soil\n",
        "id,name,count\n1,crop,5\n2,Total,12\n0,soil,7\n",
        "name,count\nsoil,7\ncrop,5\nTotal,12\n",
        "crop,1\nsoil,0\nTotal,1\n",
        "soil\ncrop\nTotal: 2 classes\n",
        "1 crop\n0 soil\nTotal: 2\n",
        "crop 1\nsoil 0\n",
        "crop (1)\nsoil (0)\n",
        "[1] crop\n[0] soil\n",
        "0. soil\n1. crop\n",
        "1 - crop\n0 - soil\n",
        "crop -> 1\nsoil -> 0\n",
        '"1","crop"\n"0","soil"\n',
        "1.0,crop\n0.0,soil\n",
        "names:\n  1: 'crop'  # sown\n  0: soil\n",
        "name,code\nsoil,SO\ncrop,CR\n",
        "Class 1: crop\nClass 0: soil\n",
        "class name\nsoil\ncrop\n",
        "__ignore__\nsoil\ncrop\n",
        '{"crop": 1, "soil": "0"}',
        '{"model": "x", "id2label": {"1": "crop", "0": "soil"}}',
        '{\n"classes": [\n"soil",\n"crop"\n]\n}',
        '[{"id": 1, "name": "crop"}, {"name": "soil", "id": 0}]',
    ],
)
def test_soil_is_0_and_crop_is_1(text):
    table = read(text)
    assert (table.names, table.numbers) == (["soil", "crop"], {0: 0, 1: 1})


@pytest.mark.parametrize(
    "names",
    [
        ["background", "name", "photo", "signature"],
        ["id card", "name", "class", "label"],
        ["wall", "building, edifice", "label, tag", "sky"],
        ["1 euro", "2 euro"],
        ["10 cent", "1 euro"],
        ["background", "1 cent", "1 euro", "2 euro"],
        ["30 km/h", "50 km/h", "stop"],
        ["background", "zone 1", "zone 2"],
        ["class 0", "class 1"],
        ["background", "3 wheeler", "car"],
        ["company", "date", "total"],
        ["crane", "heron", "crane"],
        ["<unk>", "sign: stop", "+", "-"],
    ],
)
def test_a_list_keeps_every_name(names):
    table = read("\n".join(names))
    assert (table.names, list(table.numbers)) == (names, list(range(len(names))))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('"1 zloty"\n"2 zloty"\n', ["1 zloty", "2 zloty"]),
        ("0 1 euro\n1 2 euro\n", ["1 euro", "2 euro"]),
        ("0: boeing 747\n1: airbus 320\n", ["boeing 747", "airbus 320"]),
        ("0 class 1\n1 class 2\n", ["class 1", "class 2"]),
        ("background, name, photo, signature", ["background", "name", "photo", "signature"]),
        ("background,0\nname,1\nphoto,2\ntotal,3\n", ["background", "name", "photo", "total"]),
        ("name,0\nphoto,1\n", ["name", "photo"]),
    ],
)
def test_names_that_look_like_something_else(text, names):
    assert read(text).names == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,wert\ncrop,1\nsoil,0\n", "column 'wert'"),
        ("name,r,g,b,nummer\ncrop,0,9,0,1\nsoil,9,0,0,0\n", "column 'nummer'"),
        ("name,id,code\ncrop,1,211\nsoil,0,333\n", "'id' and 'code'"),
        ("id,label,name\n1,1,crop\n2,0,soil\n", "'id' and 'label'"),
        ("name,a\ncrop,1\nsoil,0\n", "column 'a'"),
        ("name,bgr\ncrop,0 9 1\nsoil,9 0 1\n", "RGB"),
        ("Klasse;Wert\ncrop;1\nsoil;0\n", "line 1"),
        ("Klasse;Text\ncrop;sown\nsoil;bare\n", "no header"),
        ("crop,1\nname,value\nsoil,0\n", "above the header"),
        ("7,0,road\n8,1,car\n", "could be a value"),
        ("7 0 road\n8 1 car\n", "could be a value"),
        ("road, 7, flat\ncar, 26, vehicle\n", "could be a value"),
        ("road,128,64,128,255\ncar,0,0,142,255\n", "could be a value"),
        ("128 64 128 255 road\n0 0 142 255 car\n", "RGBA"),
        ("1 zloty\n2 zloty\n", "in quotes"),
        ("road 7\ncar 26\n", "7: road"),
        ("1. road\n2. car\n", "1: road"),
        ("soil\ncrop\nTotal\n", "class or a total"),
        ("0,soil\n1,crop\n2,weed\n3,Total\n", "class or a total"),
        ("nc: 4\nnames: [a, b, c, d]\n", "YAML"),
        ("path: data\nnc: 3\nnames:\n  0: a\n  1: b\n  2: c\n  3: d\n", "YAML"),
        ("names:\n- road\n- car\n", "YAML"),
        ("- road\n- car\n", "Markdown"),
        ("Roads\n=====\nroad\ncar\n", "title"),
        ("#roads\nroad\ncar\n", "comment"),
        ('[\n"road",\n"car",\n]', "JSON"),
        ('{"0": "road", "1": "car",}', "JSON"),
        ('{"road": {"id": 1}, "car": {"id": 0}}', "JSON"),
        ('{"0": "road", "0": "car"}', "given twice"),
        ("{0: 'road',\n 1: 'car'}", "JSON"),
        ("CLASSES = ['road', 'car']\n", "source code"),
        ("item {\n  id: 1\n  name: 'road'\n}\n", "protobuf"),
        ("<labels>\n<label>road</label>\n<label>car</label>\n</labels>\n", "XML"),
        ('id,name\n0,"road\n1,car\n', "quote"),
    ],
)
def test_what_cannot_be_placed_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_yaml_file_is_no_list_of_names():
    with pytest.raises(InputError, match="YAML"):
        read("train: images/train\nval: images/val\n", "data.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "name,r,g,b\nroad,1,0,0\nroad,2,0,0\ncar,3,0,0\n",
        "id,name,r,g,b\n0,road,1,0,0\n1,car,3,0,0\n0,road,2,0,0\n",
        "1 0 0 road\n3 0 0 car\n2 0 0 road\n",
        "name,farbe\nroad,#010000\nroad,#020000\ncar,#030000\n",
        '{"road": [1, 0, 0], "car": "#030000", "road": [2, 0, 0]}',
    ],
)
def test_two_colours_for_one_class(text):
    write("data/classes.txt", text)
    save("data/masks/a.png", stripes((1, 0, 0), (2, 0, 0), (2, 0, 0), (3, 0, 0)))
    result = ltss("gini", "data")
    assert (result["names"], result["pixel"]["max"], result["pixel"]["min"]) == (["road", "car"], 0.75, 0.25)


@pytest.mark.parametrize("text", ["0: sky\n7: road\n9: road\n", "road,9\nsky,0\nroad,7\n", "0 sky\n7 road\n9 road\n"])
def test_two_values_for_one_class(text):
    table = read(text)
    assert (table.names, table.numbers) == (["sky", "road"], {0: 0, 7: 1, 9: 1})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_names.txt", "_background_\ncat\ndog"),
        ("labels.txt", "__ignore__\n_background_\ncat\ndog\n"),
        ("classes.json", '["_background_", "cat", "dog"]'),
    ],
)
def test_other_names_of_class_files(name, text):
    write(f"data/{name}", text)
    save("data/masks/a.png", stripes(0, 1, 255))
    assert ltss("gini", "data")["names"] == ["_background_", "cat", "dog"]


def test_a_labels_txt_may_be_something_else():
    write("list/labels.txt", "a.png,0\nb.png,1\n")
    write("known/labels.txt", "0: unlabeled\n1: person\n")
    assert find_class_file([Path("list")]) is find_class_file([Path("known")], has_classes=True) is None


def test_no_table_is_read_by_row_order_against_its_values():
    rng = random.Random(0)
    for _ in range(200):
        names = rng.sample(["road", "name", "label", "traffic light", "2 euro", "zone 3", "red", "id", "value"], 4)
        values = rng.sample(range(1, 40), 4)
        title = rng.choice(["mask_code", "ID", "Pixel value", "nr", "kode", "", "x1"])
        rows = [(rng.choice(["name", "Label", "class"]), title), *zip(names, map(str, values))]
        order, separator = rng.choice([1, -1]), rng.choice(",;\t|")
        try:
            table = read("\n".join(separator.join(row[::order]) for row in rows[rng.randrange(2) :]))
        except InputError:
            continue
        assert {value: table.names[train_id] for value, train_id in table.numbers.items()} == dict(zip(values, names))


@pytest.mark.parametrize(
    "names", [["class a", "class b", "class c"], ["Label A", "Label B"], ["class n", "class 2b", "sky"]]
)
def test_a_word_and_a_letter_are_a_name(names):
    assert read_class_table(write("classes.txt", "\n".join(names))).names == names


@pytest.mark.parametrize(
    "text",
    [
        "desk\nmouse: a computer mouse\n",
        "desk\r\nmouse : a computer mouse\r\n",
        "0 desk\n1 mouse: a computer mouse\n",
        "0: desk\n1: mouse: a computer mouse\n",
        "value,name,Description\n0,desk,\n1,mouse,a computer mouse\n",
        "name;description;notes\ndesk;;checked\nmouse;a computer mouse;\n",
        '[{"id": 0, "name": "desk"}, {"id": 1, "name": "mouse", "description": "a computer mouse"}]',
    ],
)
def test_a_class_may_have_a_description(text):
    table = read(text)
    assert (table.names, table.numbers) == (["desk", "mouse"], {0: 0, 1: 1})
    assert table.descriptions == table.ignoring(["desk"]).descriptions == {"mouse": "a computer mouse"}


@pytest.mark.parametrize(
    "text", ['desk\n"mouse: a computer mouse"', "crane: a bird\ncrane: a machine", "road\nsign: no entry"]
)
def test_a_name_with_a_colon_may_stay_whole(text):
    table = read(text)
    assert table.names == text.replace('"', "").splitlines() and not table.descriptions
