import json

import pytest

from keras_yolo2.config import write_schema
from keras_yolo2.training.configure import make_config
from keras_yolo2.utils.errors import UserError
from tests.support import ROOT, write

PATHS = '"train_image_folder": "a#1", "train_annot_folder": "b//c"'
CLEAN = '{"model": {"labels": ["é"]}, "train": {' + PATHS + "}}"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("], ", '], # a "note"\r\n').replace("}, ", "}, // more\r\n /* and\nmore */").encode(),
        CLEAN.replace('"]', '",]').replace('c"}', 'c", # last\n}').encode(),
    ],
)
def test_forms_that_editors_save_read_the_same(tmp_path, content):
    assert load_config(write(tmp_path / "a.json", content)) == load_config(write(tmp_path / "b.json", CLEAN))


def load_config(path):
    return make_config(path, is_config=True)


def test_older_spelling(tmp_path):
    text = '{"model": {"architecture": "Tiny Yolo"}, "train": {"nb_epoch": 3, "pretrained_weights": "", ' + PATHS + "}}"
    config = load_config(write(tmp_path / "c.json", text))
    assert (config.model.backend, config.train.nb_epochs, config.train.pretrained_weights) == ("Tiny Yolo", 3, None)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ('"batchsize": 4', 'Did you mean "batch_size"'),
        ('"labels": []', 'belongs under "model"'),
        ('"batch_size": 0', "train.batch_size is 0"),
        ('"loss": "focal"', "'iou', 'classic' or 'sum_squared'"),
        ('"learning_rate": NaN', "learning_rate"),
        ('"runs_folder": 5', "runs_folder is 5: it should be a path"),
        ('"seed": 1, "seed": 2', "given twice"),
        ('"nb_epoch": 1, "nb_epochs": 2', "older name"),
        (r'"runs_folder": "C:\data"', "backslash"),
        (r'"runs_folder": "C:\new"', "backslash"),
        ('"seed": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:25],
)
def test_mistakes_are_named(tmp_path, extra, expected):
    with pytest.raises(UserError, match=expected):
        load_config(write(tmp_path / "c.json", '{"train": {' + PATHS + ", " + extra + "}}"))


def test_shipped_schema_is_current_and_every_key_is_documented(tmp_path):
    write_schema(tmp_path / "schema.json")
    schema, shipped = (json.loads(path.read_text()) for path in (tmp_path / "schema.json", ROOT / "config.schema.json"))
    page = (ROOT / "docs" / "config.md").read_text(encoding="utf-8")
    for name, section in schema["$defs"].items():
        assert section["properties"].keys() == shipped["$defs"][name]["properties"].keys()
        assert [key for key in section["properties"] if f"`{key}`" not in page] == []
