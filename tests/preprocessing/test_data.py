import contextlib
import io
import json
import re
import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_yolo2.preprocessing.dataset import load_dataset
from keras_yolo2.preprocessing.layout import find_layout
from keras_yolo2.preprocessing.split import split_pictures
from keras_yolo2.utils.errors import UserError
from keras_yolo2.utils.pictures import read_picture, read_reduced
from tests.support import picture, voc_xml, write, write_config, write_noise

CASES = Path(__file__).parents[1] / "cases"
BOX = [16, 12, 48, 36]
ROW = "0 0.5 0.5 0.5 0.5"


def load(folder, labels=()):
    return load_dataset(folder / "images", folder / "annotations", labels)


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "big5", "utf-16", "utf-8"])
def test_declared_xml_encodings(tmp_path, encoding):
    write_noise(tmp_path / "images" / "a.JPG")
    text = f'<?xml version="1.0" encoding="{encoding}"?>\r\n' + voc_xml([(" 犬\r\n", *BOX)])
    write(tmp_path / "annotations" / "a.XML", text.encode(encoding))
    data = load(tmp_path)
    assert (data.labels, data.pictures[0].xyxy.tolist(), data.warnings) == (("犬",), [BOX], [])


@pytest.mark.parametrize(
    "content",
    [
        ROW.encode("utf-8-sig"),
        ROW.encode("utf-16"),
        "0.0\t0.5\t0.5\t5e-1\t.5\r\n\r\n",
        "0 0,5 0,5 0,5 0,5",
        "0,0.5,0.5,0.5,0.5",
        ROW + " 0.93",
    ],
)
def test_yolo_rows_as_people_save_them(tmp_path, content):
    write_noise(tmp_path / "images" / "a.png")
    write(tmp_path / "annotations" / "a.txt", content)
    write(tmp_path / "data.yaml", "names: [no, yes]")
    data = load(tmp_path)
    assert (data.labels, data.pictures[0].xyxy.tolist(), data.warnings) == (("no",), [BOX], [])


def test_repeated_names_pair_by_folder_and_never_with_the_wrong_picture(tmp_path):
    for name in ("day", "night", "gone"):
        write(tmp_path / "annotations" / name / "é.xml", voc_xml([(name, *BOX)], r"<filename>C:\old\é.jpg</filename>"))
    for name in ("day", "night"):
        write_noise(tmp_path / "images" / name / unicodedata.normalize("NFD", "é.jpg"))
    data = load(tmp_path)
    assert [(p.path.parent.name, data.labels[p.class_id[0]]) for p in data.pictures] == [
        ("day", "day"),
        ("night", "night"),
    ]
    assert "gone" in data.warnings[0]


def test_two_pictures_for_one_annotation_stop_the_load(tmp_path):
    write_noise(tmp_path / "images" / "a.jpg")
    write_noise(tmp_path / "images" / "a.png")
    write(tmp_path / "annotations" / "a.xml", voc_xml([("cat", *BOX)]))
    with pytest.raises(UserError, match="could belong to"):
        load(tmp_path)


def test_wrong_stated_size_and_damaged_pictures_are_named_and_summarised(tmp_path):
    write_noise(tmp_path / "images" / "a.jpg")
    write(
        tmp_path / "annotations" / "a.xml",
        voc_xml([("cat", 16, 12, 65, 49)], "<size><width>32</width><height>24</height></size>"),
    )
    for number in range(30):
        write(tmp_path / "images" / f"{number}.jpg", "<html>")
        write(tmp_path / "annotations" / f"{number}.xml", voc_xml([("cat", *BOX)]))
    data = load(tmp_path)
    assert [p.xyxy.tolist() for p in data.pictures] == [[[16, 12, 64, 48]]]
    assert "and 10 more" in data.warnings[0]
    assert "a.xml (says 32x24, is 64x48)" in data.warnings[1]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY x SYSTEM "a.txt">]><annotation>&x;</annotation>', "entities"),
        ("a.xml", voc_xml([("cat", *BOX)] * 20_001), "limit of 20,000"),
        ("a.xml", " " * (33 * 2**20), "limit of 32 MB"),
        ("a.xml", "<a>" * 300 + "</a>" * 300, "nested too deeply"),
        ("a.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=["entity", "boxes", "size", "xml nesting", "json nesting"],
)
def test_limits(tmp_path, name, content, expected):
    write_noise(tmp_path / "images" / "a.jpg")
    write(tmp_path / "annotations" / name, content)
    with pytest.raises(UserError, match=expected):
        load(tmp_path)


def test_yaml_tags_are_not_run(tmp_path):
    write_noise(tmp_path / "images" / "a.png")
    write(tmp_path / "annotations" / "a.txt", ROW)
    write(tmp_path / "data.yaml", f"x: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']\nnames: [cat]")
    assert load(tmp_path).labels == ("cat",)
    assert not (tmp_path / "ran").exists()


def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path):
    data = bytearray(write_noise(tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UserError, match="megapixels"):
        read_picture(write(tmp_path / "a.png", bytes(data)))


def test_a_jpeg_may_lack_its_last_bytes_but_not_half(tmp_path, capfd):
    whole = write_noise(tmp_path / "a.jpg", (128, 128)).read_bytes()
    assert (read_picture(write(tmp_path / "b.jpg", whole[:-40]))[:96] == read_picture(tmp_path / "a.jpg")[:96]).all()
    assert capfd.readouterr().err == ""
    with pytest.raises(UserError, match="cut short"):
        read_picture(write(tmp_path / "c.jpg", whole[: len(whole) // 3]))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_orientation_is_applied_once(tmp_path, kind):
    stored, exif, data = np.zeros((40, 80, 3), np.uint8), Image.Exif(), io.BytesIO()
    stored[:20, :20], exif[0x112] = 255, 6
    Image.fromarray(stored).save(data, kind, exif=exif)
    image, size = read_reduced(write(tmp_path / "a", data.getvalue()), None)
    assert (image.shape, size, image[5, -5, 0] > 200) == ((80, 40, 3), (40, 80), True)


def test_sixteen_bit_grey_keeps_its_shades(tmp_path):
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / "a.png")
    assert (read_picture(tmp_path / "a.png") == 100).all()


@given(st.integers(0, 10_000))
def test_split_keeps_copies_together_and_rare_classes_on_both_sides(seed):
    pictures = [picture(BOX, [0], name=f"{n}", digest=bytes([n // 2])) for n in range(40)]
    pictures += [picture(BOX, [c], name=f"rare{n}") for n, c in enumerate((1, 1, 2))]
    train, valid = split_pictures(pictures, 0.2, seed)
    assert not {p.digest for p in train if p.digest} & {p.digest for p in valid}
    assert ({p.class_id[0] for p in train}, {p.class_id[0] for p in valid}) == ({0, 1, 2}, {0, 1})
    assert 8 <= len(valid) <= 10


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("voc-clean", "annotations/pet_01.xml"), ("coco-clean", "annotations.json"), ("yolo-data-yaml", "data.yaml"),
        ("yolo-data-yaml", "labels/train/pet_01.txt"), ("wider-clean", "wider_face_train_bbx_gt.txt"),
        ("voc-clean", "images/pet_01.jpg"), ("csv-boxes", "train_labels.csv"), ("cvat-images-xml", "annotations.xml"),
        ("labelme-json", "images/pet_01.json"), ("voc-exif-labelled-sideways", "annotations/phone_01.xml"),
    ],
)  # fmt: skip
@given(st.data())
def test_mutated_files_give_a_result_or_a_message(tmp_path, case, name, data):
    shutil.copytree(CASES / case, tmp_path, dirs_exist_ok=True)
    expected, content = json.loads((tmp_path / "expected.json").read_text()), (tmp_path / name).read_bytes()
    start = data.draw(st.integers(0, len(content)))
    junk = data.draw(
        st.binary(max_size=4) | st.sampled_from([b"nan", b"1e999", b"-", b"null", b"[]", b"\n", b"9" * 30])
    )
    write(tmp_path / name, content[:start] + junk + content[start + data.draw(st.integers(0, 12)) :])
    with contextlib.suppress(UserError):
        for loaded in load_dataset(tmp_path / expected["images"], tmp_path / expected["annotations"]).pictures:
            assert ((loaded.xyxy >= 0) & (loaded.xyxy <= loaded.size * 2)).all()


def test_check_suggests_tiles_for_small_objects_and_draws_a_preview(tmp_path, yolo2):
    for number in range(2):
        write_noise(tmp_path / "images" / f"{number}.jpg", (2000, 2000), number)
        write(tmp_path / "annotations" / f"{number}.xml", voc_xml([("bird", 100, 100, 116, 116)]))
    config = write_config(tmp_path, tmp_path, {"input_size": "auto"})
    assert '"tile_size": 288' in yolo2("check", "-c", config, "--preview", tmp_path / "sheet.png").out
    assert read_picture(tmp_path / "sheet.png").std() > 10


def test_check_and_anchors_take_a_data_folder_in_place_of_a_config(data, tmp_path, yolo2):
    checked = yolo2("check", data, "--json", tmp_path / "boxes.json")
    split = json.loads((tmp_path / "boxes.json").read_text())["split"]
    assert len(split["train"] + split["valid"]) == len(list((data / "images").iterdir()))
    assert f"Wrote {tmp_path / 'boxes.json'}." in checked.out
    assert "average IOU for 2 anchors" in yolo2("anchors", data, "-a", 2).out
    assert "not both" in yolo2("check", data, "-c", write_config(tmp_path, data)).err


def test_a_folder_of_pictures_alone_is_refused_with_the_cure(data, yolo2):
    assert "both the pictures and their annotations" in yolo2("check", data / "images").err


def test_with_neither_data_nor_a_config_both_are_offered(tmp_path, monkeypatch, yolo2):
    monkeypatch.chdir(tmp_path)
    assert "Give a data folder, or a config" in yolo2("check").err


@pytest.mark.parametrize(("common", "is_named"), [(10, True), (2, False)])
def test_check_names_a_class_that_is_far_rarer_than_another(tmp_path, yolo2, common, is_named):
    for number in range(10):
        write_noise(tmp_path / "images" / f"{number}.jpg", (640, 64), number)
        boxes = [("pawn", 60 * place, 0, 60 * place + 50, 30) for place in range(common)]
        slips = [("pwan", 0, 32, 50, 62)] if number < 3 else []
        write(tmp_path / "annotations" / f"{number}.xml", voc_xml(boxes + slips))
    line = re.search(r"Too few boxes to learn from: pwan \(in [012]\.jpg\)\.", yolo2("check", tmp_path).out)
    assert bool(line) == is_named


def test_anchors_are_seeded_and_follow_the_backends_grid(tmp_path, data, yolo2):
    def anchors(backend):
        config = write_config(tmp_path, data, {"backend": backend})
        return np.array(json.loads(yolo2("anchors", "-c", config, "-a", 3).out.partition("anchors: [")[2].join("[ ")))

    assert len(anchors("Tiny Yolo")) == 6
    assert anchors("MobileNetV2") == pytest.approx(2 * anchors("Tiny Yolo"), abs=0.02)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("voc-clean", ("images", "annotations")), ("yolo-data-yaml", ("images/train", "labels/train")),
        ("coco-clean", ("images", "annotations.json")), ("voc-one-folder-with-clutter", ("images", "images")),
    ],
)  # fmt: skip
def test_init_finds_the_usual_layouts(tmp_path, case, expected):
    shutil.copytree(CASES / case, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("expected.json"))
    train = tuple(map(Path, find_layout(tmp_path).settings()["train"].values()))
    assert train == tuple(tmp_path / part for part in expected)
    assert load_dataset(*train).counts().sum() == 3


def test_bare_class_ids_mean_the_same_against_the_labels_they_gave(tmp_path):
    write_noise(tmp_path / "images" / "a.png")
    write(tmp_path / "annotations" / "a.txt", f"2{ROW[1:]}\n10{ROW[1:]}")
    first = load(tmp_path)
    again = load(tmp_path, first.labels)
    again.require_objects(tmp_path)
    assert [[data.labels[c] for c in data.pictures[0].class_id] for data in (first, again)] == [["2", "10"]] * 2
