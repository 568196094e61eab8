"""Holding pictures back for validation."""

from collections import Counter, defaultdict

import numpy as np

from keras_yolo2.preprocessing.dataset import Picture


def split_pictures(pictures: list[Picture], fraction: float, seed: int) -> tuple[list[Picture], list[Picture]]:
    """Identical pictures stay together, and every class gets onto both sides where it can.

    Validation is empty only if nothing can be spared.
    """
    by_digest = defaultdict(list)
    for picture in pictures:
        by_digest[picture.digest or picture.path].append(picture)
    ordered = list(by_digest.values())
    groups = [ordered[index] for index in np.random.default_rng(seed).permutation(len(ordered))]
    classes = [{c for picture in group for c in picture.class_id[~picture.ignored].tolist()} for group in groups]
    in_training = Counter(c for present in classes for c in present)
    held: set[int] = set()
    covered: set[int] = set()

    def hold(index: int) -> bool:
        if index in held or any(in_training[c] == 1 for c in classes[index]):
            return False
        held.add(index)
        covered.update(classes[index])
        in_training.subtract(classes[index])
        return True

    for rare in sorted(in_training, key=lambda c: (in_training[c], c)):
        if rare not in covered:
            any(hold(index) for index, present in enumerate(classes) if rare in present)
    wanted = round(fraction * len(pictures)) - sum(len(groups[index]) for index in held)
    for index, group in enumerate(groups):
        if wanted > 0 and covered and hold(index):
            wanted -= len(group)
    valid = {picture for index in held for picture in groups[index]}
    return [p for p in pictures if p not in valid], [p for p in pictures if p in valid]
