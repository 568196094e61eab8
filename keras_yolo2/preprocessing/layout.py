"""Which files of a data folder are for training, validation and a test. What the set declares, rules."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from keras_yolo2.preprocessing import manifests
from keras_yolo2.preprocessing.formats.kinds import ONE_FILE_EACH, find_annotations, kind_of
from keras_yolo2.preprocessing.formats.records import Problems
from keras_yolo2.preprocessing.naming import Part
from keras_yolo2.preprocessing.reading import list_pictures
from keras_yolo2.preprocessing.survey import Found, Survey
from keras_yolo2.utils.errors import UserError

_MOST_OVERLAP = 0.1  # Two sources that share more of their pictures are the same data in two forms.
_MANIFEST_DEPTH = 3
_SHOWN = 5
_TITLES: dict[Part, str] = {"train": "Training", "valid": "Validation", "test": "Test, never trained on"}


@dataclass(frozen=True)
class Layout:
    parts: dict[Part, list[Found]]
    notes: list[str]

    def settings(self) -> dict[str, dict[str, Any]]:
        """The config's keys for the data, by section."""
        sections: dict[str, dict[str, Any]] = {}
        for part, found in self.parts.items():
            if found or part != "test":
                sections[part] = {
                    f"{part}_image_folder": _setting(one.images for one in found),
                    f"{part}_annot_folder": _setting(one.annotations for one in found),
                }
        return sections

    def describe(self) -> list[str]:
        """Lines that say what was taken, and what was not."""
        lines = []
        for part, found in self.parts.items():
            for one in found:
                line = f"{_TITLES[part]}: {len(one.pictures):,} pictures in {one.images}"
                if one.kind == "picture list":
                    line += f", listed in {one.annotations}"
                elif one.annotations:
                    line += f", with {one.kind} annotations in {one.annotations}"
                lines.append(f"{line}.")
            if part == "valid" and not found:
                lines.append("Validation: none is declared, so a share of the training pictures is held back.")
        return lines + self.notes


def find_layout(path: Path) -> Layout:
    """The parts of the set in a folder, or of the one that a data.yaml, a .data or an annotation file belongs to."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    path = Path(os.path.normpath(path))
    if path.is_dir():
        return _choose(Survey(path), None, [])
    if path.suffix.lower() in manifests.SUFFIXES:
        places = [place for _, _, place in manifests.read_manifest(path) if place]
        root = path.parent
        while not all(_is_below(place, root) for place in places) and root.resolve() != root.resolve().parent:
            root = _parent(root)
        return _choose(Survey(root), _below(path, root), [])
    return _with_named_file(path)


def _with_named_file(path: Path) -> Layout:
    """The user chose this file for training, whatever its name says."""
    annotations = find_annotations(path)
    root = path.parent
    for _ in range(_MANIFEST_DEPTH):
        survey = Survey(root)
        if survey.pictures:
            break
        root = _parent(root)
    path = _below(path, survey.root)
    if annotations.kind == "picture list":
        found = survey.picture_list(path)
    else:
        found = survey.whole_file(replace(annotations, path=path))
    if not found:
        raise UserError(f"The pictures that {path} names were not found.")
    if len(found) == 1:
        found = [replace(found[0], part="train")]
    return _choose(survey, None, [replace(one, part=one.part or "train") for one in found])


def _choose(survey: Survey, manifest: Path | None, named: list[Found]) -> Layout:
    """`manifest` or `named` is what the user gave in place of a folder."""
    notes: list[str] = []
    entries = [] if named else _manifest_entries(survey, manifest, notes)
    folders = survey.folders_of_files(keep={place for _, place in entries})
    lists, whole_files = survey.whole_files()
    guessed = lists + folders + whole_files
    declared = named + [one for part, place in entries for one in _declared(survey, part, place, folders + whole_files)]
    unnamed = [one for one in guessed if one.part is None]

    parts = {part: _sources_of(part, declared, guessed) for part in _TITLES}
    parts["train"] = [one for one in parts["train"] if one.annotations]
    parts["valid"] = [one for one in parts["valid"] if one.annotations]
    if _pictures(parts["valid"]) == _pictures(parts["train"]):
        parts["valid"] = []
    for path, error in survey.errors.items():
        part = survey.part(path.with_suffix(""))
        if part == "train" and not parts["train"] and not unnamed:
            raise error
        if part and not parts[part]:
            notes.append(f"Not taken: {error}")

    # A folder called train with no other part beside it may be the class of that name.
    is_divided = parts["valid"] or parts["test"] or any(one.part == "train" for one in declared)
    if not parts["train"] or not is_divided:
        parts["train"] = _distinct(parts["train"] + unnamed)
    if not parts["train"]:
        parts["train"], parts["valid"] = parts["valid"], []
    if not parts["train"]:
        raise _nothing_to_train_on(survey, parts["test"])
    parts["test"] = _test_part(survey, parts)
    return Layout(parts, notes + _not_taken(survey, parts))


def _sources_of(part: Part, declared: list[Found], guessed: list[Found]) -> list[Found]:
    """Names count only where nothing is declared for the part, and not against what is declared as another."""
    if own := [one for one in declared if one.part == part]:
        return _distinct(own, overlap=1)
    found = _distinct(one for one in guessed if one.part == part)
    return [one for one in found if not any(_is_same(one, other) for other in declared)]


def _manifest_entries(survey: Survey, manifest: Path | None, notes: list[str]) -> list[tuple[Part, Path]]:
    """Of the given manifest, or else of those nearest to the root that name any data here."""
    candidates = [path for path in survey.files if path.suffix.lower() in manifests.SUFFIXES]
    by_depth = defaultdict(list)
    for path in [manifest] if manifest else candidates:
        depth = len(path.relative_to(survey.root).parts)
        if manifest or depth <= _MANIFEST_DEPTH:
            try:
                entries = manifests.read_manifest(path)
            except UserError:
                if manifest or path.stem == "data":
                    raise
                continue
            if any(place for _, _, place in entries):
                by_depth[depth].append((path, entries))
    chosen: dict[Path, list[tuple[Part, Path]]] = {}  # one for each folder
    for path, entries in sorted(by_depth[min(by_depth, default=0)], key=lambda pair: pair[0].stem != "data"):
        if path.parent in chosen:
            continue
        notes.append(f"The parts are those that {path} declares.")
        chosen[path.parent] = []
        for part, text, place in entries:
            if place and _is_below(place, survey.root):
                chosen[path.parent].append((part, _below(place, survey.root)))
            elif place:
                raise UserError(f"{path} names {place}, outside this folder. Give that file in place of the folder.")
            else:
                notes.append(f'Not taken, since it does not exist: "{text}" in {path}.')
    return [entry for entries in chosen.values() for entry in entries]


def _declared(survey: Survey, part: Part, place: Path, guessed: list[Found]) -> list[Found]:
    """The sources for one entry of a manifest."""
    if not place.is_dir():
        kind = kind_of(place)
        is_list = kind in (None, "picture list", *ONE_FILE_EACH)
        found = survey.picture_list(place) if is_list else survey.whole_file(find_annotations(place))
        return [replace(one, part=part) for one in found]
    pictures = frozenset(survey.pictures_in(place))
    found = []
    # A manifest is written for YOLO files, so they come before another form of the same labels.
    for one in sorted(guessed, key=lambda one: one.kind != "YOLO"):
        if own := one.pictures & pictures:
            images = one.images if one.images.is_relative_to(place) else place
            found.append(replace(one, images=images, part=part, pictures=own))
    return _distinct(found) or ([Found(place, None, None, part, pictures)] if pictures else [])


def _distinct(found: Iterable[Found], overlap: float = _MOST_OVERLAP) -> list[Found]:
    """Without those whose pictures an earlier one has."""
    kept: list[Found] = []
    taken: set[Path] = set()
    for one in found:
        if len(one.pictures & taken) < overlap * len(one.pictures):
            kept.append(one)
            taken |= one.pictures
    return kept


def _test_part(survey: Survey, parts: dict[Part, list[Found]]) -> list[Found]:
    """Test pictures need no annotations where they have folders of their own."""
    train, valid = _pictures(parts["train"]), _pictures(parts["valid"])
    found = [one for one in parts["test"] if not one.pictures >= train and not one.pictures <= valid]
    folders = {picture.parent for picture in survey.pictures}
    taken = {picture.parent for one in (*parts["train"], *parts["valid"], *found) for picture in one.pictures}
    for folder in sorted(folders - taken):
        if survey.part(folder) == "test":
            while survey.part(folder.parent) == "test":
                folder = folder.parent
            if (pictures := frozenset(survey.pictures_in(folder))).isdisjoint(train):
                found.append(Found(folder, None, None, "test", pictures))
    found = _distinct(found)
    if all(one.annotations for one in found):
        return found
    if all(one.pictures.issuperset(survey.pictures_in(one.images)) for one in found):
        return [replace(one, annotations=None, kind=None) for one in found]
    return [one for one in found if one.annotations]


def _not_taken(survey: Survey, parts: dict[Part, list[Found]]) -> list[str]:
    folders = [one.images for found in parts.values() for one in found]
    counts = Counter(picture.parent for picture in survey.pictures)
    left = [folder for folder in counts if not any(map(folder.is_relative_to, folders))]
    if not left:
        return []
    names = ", ".join(map(str, left[:_SHOWN])) + (f" and {len(left) - _SHOWN} more" if len(left) > _SHOWN else "")
    return [f"Not taken: the pictures in {names} ({sum(counts[folder] for folder in left):,})."]


def _nothing_to_train_on(survey: Survey, test: list[Found]) -> UserError:
    list_pictures(survey.root, Problems())  # It refuses a folder with no pictures, and says why.
    if test:
        place = test[0].annotations or test[0].images
        return UserError(f"{survey.root} has only a test part, which is never trained on. To use it, give {place}.")
    if survey.errors:
        return next(iter(survey.errors.values()))
    try:
        annotations = find_annotations(survey.root)
    except UserError as error:
        return UserError(f"{error} Give a folder that holds both the pictures and their annotations.")
    return UserError(f"The {annotations.kind} annotations in {annotations.path} hold no boxes for the pictures there.")


def _is_same(guessed: Found, declared: Found) -> bool:
    """A test folder inside a declared training folder is still a test part."""
    if declared.part == "train":
        return guessed.pictures == declared.pictures
    return guessed.pictures <= declared.pictures


def _pictures(found: list[Found]) -> set[Path]:
    return {picture for one in found for picture in one.pictures}


def _setting(paths: Iterable[Path | None]) -> str | list[str]:
    """One path serves all entries, if it is the same for all."""
    texts = [path.as_posix() for path in paths if path]
    return texts if len(set(texts)) > 1 else "".join(texts[:1])


def _parent(folder: Path) -> Path:
    """Also of `.` and `..`."""
    return Path(os.path.normpath(folder / ".."))


def _is_below(path: Path, root: Path) -> bool:
    return not os.path.relpath(path, root).startswith("..")


def _below(path: Path, root: Path) -> Path:
    """The same file, spelt as a walk from `root` spells it."""
    return root / os.path.relpath(path, root)
