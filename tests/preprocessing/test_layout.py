"""`init` on sets in their own layouts: declared parts rule, and a test part is never trained on."""

import json
from pathlib import Path

import pytest

from keras_yolo2.preprocessing.naming import part_of
from keras_yolo2.preprocessing.parts import load_parts
from keras_yolo2.training.configure import make_config
from tests.preprocessing.sets import (
    coco,
    createml,
    cvat,
    lines,
    put_pictures,
    put_voc,
    put_yolo,
    stems,
    table,
    wider,
)
from tests.support import write, write_noise

TRAIN, VALID, TEST = list("abcde"), list("fg"), list("hij")
ALL = TRAIN + VALID + TEST
D = Path("d")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def taken(yolo2):
    def run(path="d", warning=""):
        result = yolo2("init", path)
        assert (result.status, result.err.partition(", left out")[0]) == (0, warning)
        parts = load_parts(make_config(Path("config.json")))
        assert not any("Visualization" in str(picture.path) for picture in parts.train)
        return stems(parts.train), stems(parts.valid)

    return run


def each(*folders):
    return zip(folders, (TRAIN, VALID, TEST), strict=False)


def yaml_of_lists():
    put_yolo("d/images", "d/labels", ALL)
    for name, names in each("one", "two", "three"):
        write(D / f"{name}.txt", lines("./images/{}.jpg", names))
    write(D / "data.yaml", "train: one.txt\nval: two.txt\ntest: three.txt\nnames: [cat]")


def yaml_of_several_folders():
    for name, names in (("day", TRAIN[:2]), ("night", TRAIN[2:]), ("fog", VALID), ("rain", TEST)):
        put_yolo(f"d/images/{name}", f"d/labels/{name}", names)
    write(D / "pets.yml", "path: ../datasets/d\ntrain: [images/day, images/night]\nval: images/fog\ntest: images/rain")


def yaml_from_another_machine():
    for name, names in each("train", "valid", "test"):
        put_yolo(f"d/{name}/images", f"d/{name}/labels", names)
    write(D / "data.yaml", "train: /content/x/train/images\nval: C:\\x\\valid\\images\ntest: ../test/images")


def yaml_that_validates_on_the_test_folder():
    for name, names in each("train", "test"):
        put_yolo(f"d/images/{name}", f"d/labels/{name}", names)
    write(D / "data.yaml", "train: images/train\nval: images/test\ntest: images/test")


def voc_image_sets():
    put_voc("d/VOC2007/JPEGImages", "d/VOC2007/Annotations", ALL)
    for name, names in (*each("train", "val", "test"), ("trainval", TRAIN + VALID)):
        write(D / f"VOC2007/ImageSets/Main/{name}.txt", lines("{}", names))
        write(D / f"VOC2007/ImageSets/Main/cat_{name}.txt", lines("{} -1", names))
    write(D / "VOC2007/ImageSets/Segmentation/train.txt", "h\n")
    put_pictures("d/VOC2007/SegmentationClass", TRAIN)


def lists_of_stems():
    put_voc("d/images", "d/annotations", ALL)
    for name, names in each("train", "val", "test"):
        write(D / f"{name}.txt", lines("{}\r", names).encode("utf-8-sig"))


def lists_of_two_columns():
    put_voc("d/images", "d/annotations", ALL)
    for name, names in each("train_list", "val_list", "test_list"):
        write(D / f"{name}.txt", lines("./images/{0}.jpg ./annotations/{0}.xml", names))


def darknet():
    put_yolo("d/obj", "d/obj", ALL[:7])
    for name, names in each("train", "test"):
        write(D / f"{name}.txt", lines("/home/me/darknet/data/obj/{}.jpg", names))
    write(D / "obj.data", "classes = 1\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names")


def darknet_lists_alone():
    put_yolo("d", "d", ALL)
    for name, names in each("2007_train", "2007_val", "2007_test"):
        write(D / f"{name}.txt", lines("data\\{}.jpg", names))


def cvat_for_darknet():
    for name, names in each("train", "valid", "Test"):
        put_yolo(f"d/obj_{name}_data", f"d/obj_{name}_data", names)
        write(D / f"{name}.txt", lines(f"data/obj_{name}_data/{{}}.jpg", names))
    write(D / "obj.data", "classes = 1\ntrain = data/train.txt\nbackup = backup/")


def coco_2017():
    for name, names in each("train", "val", "test"):
        put_pictures(f"d/{name}2017", names)
    for name, names in each("train", "val"):
        write(D / f"annotations/instances_{name}2017.json", coco(names))
        write(D / f"annotations/captions_{name}2017.json", coco(names).replace("bbox", "caption"))
    write(D / "annotations/image_info_test2017.json", '{"images": [], "categories": []}')


def wider_face():
    for name, names in each("train", "val", "test"):
        put_pictures(f"d/WIDER_{name}/images/0--Parade", names)
    for name, names in each("train", "val"):
        write(D / f"wider_face_split/wider_face_{name}_bbx_gt.txt", wider(f"0--Parade/{name}" for name in names))
    write(D / "wider_face_split/wider_face_test_filelist.txt", lines("0--Parade/{}.jpg", TEST))


def long_folder_names():
    for name, names in each("Training", "Validation", "Testing"):
        put_voc(f"d/{name}_Images", f"d/{name}_Annotations", names)


def several_training_folders():
    for name, names in (("train_day", TRAIN[:2]), ("val", VALID), ("test_day", TEST)):
        put_voc(f"d/{name}", f"d/{name}", names)
    put_pictures("d/train_night", TRAIN[2:])
    write(D / "train_night/boxes.csv", table(TRAIN[2:]))


def one_picture_folder_for_all_parts():
    for name, names in each("train", "val", "test"):
        put_yolo("d/images", f"d/labels/{name}", names)


def one_annotation_folder_for_all_parts():
    for name, names in each("train", "val", "test"):
        put_voc(f"d/images/{name}", "d/annotations", names)


def drawings_beside_the_pictures():
    for name, names in each("train", "val"):
        put_voc(f"d/{name}/JPEGImages", f"d/{name}/Annotations", names)
        put_pictures(f"d/{name}/AnnotationsVisualization", TRAIN + VALID)


def tables_beside_pooled_files():
    put_voc("d/images", "d/annotations", ALL)
    for name, names in (*each("train", "val", "test"), ("all", ALL)):
        write(D / f"data/{name}_labels.csv", table(names))


@pytest.mark.parametrize(
    "lay_out",
    [
        yaml_of_lists, yaml_of_several_folders, yaml_from_another_machine, yaml_that_validates_on_the_test_folder,
        voc_image_sets, darknet, darknet_lists_alone, cvat_for_darknet, coco_2017, wider_face, long_folder_names,
        several_training_folders, one_picture_folder_for_all_parts, one_annotation_folder_for_all_parts,
        tables_beside_pooled_files, drawings_beside_the_pictures, lists_of_stems, lists_of_two_columns,
    ],
)  # fmt: skip
def test_declared_parts_rule(lay_out, taken):
    lay_out()
    assert taken() == (TRAIN, VALID)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("_annotations.coco.json", coco),
        ("_annotations.csv", table),
        ("_annotations.csv", lambda names: lines("{}.jpg,16,12,48,36,cat", names)),
        ("_annotations.createml.json", createml),
        ("_annotations.txt", lambda names: lines("{}.jpg 16,12,48,36,0", names)),
        ("annotations.xml", cvat),
    ],
)
def test_an_annotation_file_in_each_parts_folder(name, content, taken):
    for part, names in each("train", "valid", "test"):
        put_pictures(D / part, names)
        write(D / part / name, content(names))
    write(D / "README.roboflow.txt", "Exported.")
    assert taken() == (TRAIN, VALID)


def train_and_test_folders():
    put_voc("d/train", "d/train", TRAIN + VALID)
    put_voc("d/test", "d/test", TEST)


def a_test_folder_among_the_rest():
    put_yolo("d/images", "d/labels", TRAIN + VALID)
    put_yolo("d/images/test", "d/labels/test", TEST)


def unlabelled_test_pictures_among_the_rest():
    put_yolo("d", "d", TRAIN + VALID)
    put_pictures("d/test", TEST)


def only_a_test_list():
    put_voc("d/JPEGImages", "d/Annotations", ALL)
    write(D / "ImageSets/Main/test.txt", lines("{}", TEST))


def a_test_list_within_the_training_folder():
    put_yolo("d/images", "d/labels", ALL)
    write(D / "later.txt", lines("images/{}.jpg", TEST))
    write(D / "data.yaml", "train: images\nval: images\ntest: later.txt")


def copies_of_the_test_pictures():
    put_voc("d/train", "d/train", ALL)
    put_pictures("d/test", TEST)


def names_that_only_look_like_parts():
    for name, names in (("trains", TRAIN[:2]), ("valves", TRAIN[2:]), ("test_tubes", VALID)):
        put_voc(f"d/images/{name}", f"d/annotations/{name}", names)


def a_class_called_train():
    for name, names in each("train", "bus"):
        put_voc(f"d/images/{name}", f"d/annotations/{name}", names)


def one_usable_file_of_several():
    put_pictures("d/images", TRAIN + VALID)
    write(D / "a_captions.json", coco(TRAIN + VALID).replace("bbox", "caption"))
    write(D / "a_sizes.csv", "name,bytes\na.jpg,100\n")
    write(D / "boxes.json", coco(TRAIN + VALID))


@pytest.mark.parametrize(
    "lay_out",
    [
        train_and_test_folders, a_test_folder_among_the_rest, unlabelled_test_pictures_among_the_rest, only_a_test_list,
        a_test_list_within_the_training_folder, copies_of_the_test_pictures, names_that_only_look_like_parts,
        a_class_called_train, one_usable_file_of_several,
    ],
)  # fmt: skip
def test_all_but_the_test_part_is_split(lay_out, taken):
    lay_out()
    train, valid = taken()
    assert (sorted(train + valid), len(valid)) == (TRAIN + VALID, 1)


def test_a_file_may_be_given_by_name(taken):
    put_pictures("d/images", ALL)
    write(D / "annotations/all.json", coco(ALL))
    write(D / "annotations/few.json", coco(TRAIN))
    train, valid = taken(D / "annotations/few.json", f"Warning: Picture is not in {D / 'annotations/few.json'}")
    assert sorted(train + valid) == TRAIN


def test_names_may_repeat_between_the_subsets_of_a_cvat_project(taken):
    image = '<image name="0.jpg" subset="{}"><box label="cat" xtl="{}" ytl="1" xbr="40" ybr="30"/></image>'
    for left, subset in enumerate(("Train", "Validation", "Test")):
        write_noise(D / "images" / subset / "0.jpg", seed=left)
    images = image.format("Test", 2) + image.format("Train", 0) + image.format("Validation", 1)
    write(D / "annotations.xml", f"<annotations>{images}</annotations>")
    taken()
    parts = load_parts(make_config(Path("config.json")))
    assert [picture.xyxy[:, 0].tolist() for picture in parts.train + parts.valid] == [[0], [1]]


def test_a_manifest_may_name_folders_beside_its_own(taken):
    for name, names in each("x", "y"):
        put_yolo(f"d/{name}/images", f"d/{name}/labels", names)
    assert taken(write(Path("cfg/pets.yaml"), "path: ../d\ntrain: x/images\nval: y/images")) == (TRAIN, VALID)


def test_init_says_what_it_took_and_left(yolo2):
    long_folder_names()
    put_pictures("d/unsorted", "xy")
    assert yolo2("init", "d").out.replace("\\", "/").splitlines()[:4] == [
        "Training: 5 pictures in d/Training_Images, with Pascal VOC annotations in d/Training_Annotations.",
        "Validation: 2 pictures in d/Validation_Images, with Pascal VOC annotations in d/Validation_Annotations.",
        "Test, never trained on: 3 pictures in d/Testing_Images, with Pascal VOC annotations in d/Testing_Annotations.",
        "Not taken: the pictures in d/unsorted (2).",
    ]
    assert json.loads(Path("config.json").read_text())["test"]["test_image_folder"] == "d/Testing_Images"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"test/a.txt": "0 0.5 0.5 0.5 0.5"}, "only a test part"),
        ({"a.txt": "0 32 24 32 24"}, "pixels"),
        ({"all.json": coco("a").replace("bbox", "caption")}, "captions"),
        ({"all.json": coco("z")}, "z.jpg"),
        ({"train.json": coco("a")[:-9], "val.json": coco("a")}, "train.json: not valid JSON"),
        ({"a.txt": ""}, "no boxes"),
        ({"notes.md": "a.jpg is a cat"}, "no annotations"),
    ],
)
def test_no_config_is_written_that_check_would_refuse(files, cause, yolo2):
    for name, content in files.items():
        put_pictures(write(D / name, content).parent, "a")
    result = yolo2("init", "d")
    assert (result.status, cause in result.err, Path("config.json").exists()) == (2, True, False), result.err


@pytest.mark.parametrize(
    ("path", "part"),
    [
        ("train2017", "train"), ("trainval", "train"), ("TrainSet", "train"), ("Validation_Images", "valid"),
        ("obj_valid_data", "valid"), ("train/val", "valid"), ("VisDrone2019-DET-test-dev", "test"), ("testset", "test"),
        ("trains", None), ("valves", None), ("contest", None), ("interval", None), ("train_test_split", None),
    ],
)  # fmt: skip
def test_names_of_parts(path, part):
    assert part_of(Path(path)) == part
