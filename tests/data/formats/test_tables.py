import pytest

from helpers import counts_of, refusal, save, stripes, write
from ltss_data import InputError, open_dataset
from ltss_data.datasets.dataset import Split
from ltss_data.formats.core.id_lists import read_id_list
from ltss_data.labels.classes import ClassTable
from ltss_data.subsets.image_groups import group_keys
from ltss_data.support.config_files import read_toml


def weights(text):
    distribution = open_dataset(write("table.csv", text)).distribution()
    return dict(zip(distribution.names, distribution.weights["image"].tolist()))


@pytest.mark.parametrize(
    "text",
    [
        "name,count\nTotal,12\ncat,7\ndog,5\n",
        "name,count\ncat,7\nTOTAL:,12\ndog,5\n",
        "name,count\ncat,7\nSubtotal,7\ndog,5\npets Total,5\nGrand total,12\n",
        "name,count\ncat,7\ndog,5\nAll classes,12\nAverage,6\n",
        "name;count\ncat;7\ndog;5\nGesamt;12\n",
        "name,count\ncat,7\ndog,5\n,12\n",
        "name,count\ncat,7\ndog,5\nTotal,\n",
        "id,name,count\n0,cat,7\n1,dog,5\nTotal,,12\n",
        "name,images,pixel_weight\ncat,7,0.333\ndog,5,0.666\nTotal (9 images),9,1.0\n",
        "species,count\ncat,7\ndog,5\n",
        'name,count,note\ncat,7,"two\nlines"\ndog,5,\n',
    ],
)
def test_totals_are_no_classes(text):
    assert weights(text) == {"cat": 7, "dog": 5}


def test_spellings_of_labels():
    assert weights("image,label\na,3.0e+00\nb,3.0\nc,12\n") == {"3": 2, "12": 1}
    assert weights("image,label\n1,A\n2,a\n3,a\n") == {"A": 1, "a": 2}


def test_a_class_may_be_called_total():
    assert weights("name,count\ndate,9\ntotal,8\nsum,1\nshop,3\n") == {"date": 9, "total": 8, "sum": 1, "shop": 3}


@pytest.mark.parametrize(
    "text",
    [
        "image,label,class_id\na,cat,0\nb,dog,1\nc,cat,0\n",
        "image,label,subset\na,cat,train\nb,dog,train\nc,cat,train\nd,dog,val\n",
        "image,species,split\na,cat,train\nb,dog,train\nc,cat,train\nd,dog,val\n",
        "a.jpg,cat,train\nb.jpg,dog,train\nc.jpg,cat,train\nd.jpg,dog,val\n",
        "image,labels\na,cat;dog\nb,cat\n",
        "image,labels\na,\"['cat', 'dog']\"\nb,['cat']\n",
        "image,label\na,cat\nb,dog\nc,CAT.\n",
        "cat,a.jpg\ndog,b.jpg\ncat,c.jpg\n",
        "image,label1,label2\na,cat,dog\nb,cat,\n",
        "image,label\na,cat\nb,dog\nc,cat\nTotal,3\n",
        "image label\nmy a.jpg cat\nb.jpg dog\nc.jpg cat\n",
    ],
)
def test_label_lists(text):
    assert weights(text) == {"cat": 2, "dog": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,count\ncat,7\ndog,5\nTotal,9\n", "class or a total"),
        ("name,count\ncat,7\n,3\ndog,5\n", "no name"),
        ("name,count,count\ncat,7,1\ndog,5,2\n", "Keep one"),
        ("cat,7\nname,count\ndog,5\n", "above the header"),
        ("split,count\ntrain,7\nval,5\n", "splits"),
        ("image,split\na.jpg,train\nb.jpg,val\n", "no column holds labels"),
        ("image,usage\na.jpg,train\nb.jpg,val\n", "no column holds labels"),
        ("image,fold\na.jpg,0\nb.jpg,1\n", "no column holds labels"),
        ("a.jpg train\nb.jpg val\n", "no line has a label"),
        ("images/a.jpg masks/a.png\nimages/b.jpg masks/b.png\n", "is a file"),
        ("image,label,category\na,cat,pet\nb,dog,pet\n", "different labels"),
        ("a.jpg,0,1,0\nb.jpg,1,0,0\n", "0 and 1"),
        ("Datei,Klasse\na.jpg,cat\nb.jpg,dog\n", "line 1"),
        ("a.jpg,cat,640\nb.jpg,dog,480\nc.jpg,cat,480\n", "share no value"),
        ('image,label\na,"1,200"\nb,3\n', "one label or two"),
        ('{"image": "a", "label": 1}\n{"image": "b", "label": 2}\n', "no table"),
        ("0 road\n1 car\n", "--classes"),
        ("a.jpg,3,0.91\nb.jpg,1,0.5\n", "no class number"),
    ],
)
def test_tables_that_are_refused(text, cause):
    assert cause in refusal("gini", write("table.csv", text))


@pytest.mark.parametrize(
    "text",
    [
        "a\nimage\n",
        "image\na\n",
        "a,image\n",
        "My subset, version 2\n\nfile\nx/a.jpg\nimage.png\n",
        "Subset\nid\na\nimage\n",
        ",image\n0,a\n1,image\n",
        "label,id\n0,a\n1,image\n",
        "id,picture\n0,a.jpg\n1,image.jpg\n",
        "images/a.jpg masks/a_mask.png\nimages/image.jpg masks/image_mask.png\n",
    ],
)
def test_id_lists(text):
    assert read_id_list(str(write("ids.txt", text)), {"a", "b", "image", "0", "1"}) == ["a", "image"]


def test_a_yaml_file_is_no_label_list():
    assert "`names` must list" in refusal(
        "gini", write("data.yaml", "train: images/train\nval: images/val\nnc: many\n")
    )


def test_an_id_list_of_several_splits_is_refused():
    with pytest.raises(InputError, match="several splits"):
        read_id_list(write("ids.csv", "image,split\na,train\nb,val\n"), {"a", "b"})


def test_accents_match_in_either_unicode_form():
    assert read_id_list(write("ids.txt", "caf\u00e9.jpg\n"), {"cafe\u0301"}) == ["cafe\u0301"]


FOUR = Split("four", ClassTable.numbered("a"), counts_of([0], [0], [0], [0]))


@pytest.mark.parametrize(
    ("first", "second"),
    [("north", "North"), ("north  east", "north east "), ("Z\u00fcrich", "ZU\u0308RICH"), ("7", "7.0"), ("007", "7")],
)
def test_spellings_of_a_group(first, second):
    keys = group_keys(FOUR, write("sites", f"image,site\n00000,{first}\n00001,{second}\n00002,70\n00003,7.01\n"))
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.parametrize("group_by", ["folder", "^([a-zA-Z]+)_"])
def test_spellings_of_a_group_in_names(group_by):
    for name in ("north/north_1", "North /North_2", "south/south_3"):
        save(f"data/masks/{name}.png", stripes(0, 1))
    keys = group_keys(open_dataset("data").split(), group_by)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,group\n00000,a\n00001,a\n00002,b\n00003,b\n00000.jpg,b\n", "line 6.*'a' and 'b'"),
        ("image,group\n00000,a\n00001,#N/A\n00002,b\n00003,b\n", "no group to 1 image"),
        ("image,video,scene\n00000,a,x\n", "'video' and 'scene'"),
        ("00000,a\n00001,b\n", "image,group"),
    ],
)
def test_doubtful_groups_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        group_keys(FOUR, write("groups.csv", text))


def test_a_toml_key_in_two_spellings_is_refused():
    with pytest.raises(InputError, match="'batch_size' and 'Batch-Size'"):
        read_toml(str(write("config.toml", "batch_size = 2\nBatch-Size = 4\n")))
