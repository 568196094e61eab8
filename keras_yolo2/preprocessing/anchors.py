"""Anchors by k-means on box sizes, with 1 - IoU as the distance."""

import numpy as np

from keras_yolo2.boxes import shape_iou

_MOST_BOXES = 20_000


def fit_anchors(sizes: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """(N, 2) widths and heights -> (count, 2), by rising width. The best of several starts."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(sizes)[:_MOST_BOXES]
    best = max((_kmeans(sizes, count, rng) for _ in range(4)), key=lambda anchors: mean_best_iou(sizes, anchors))
    return best[np.argsort(best[:, 0])].astype(float).round(2).clip(min=0.01)


def mean_best_iou(sizes: np.ndarray, anchors: np.ndarray) -> float:
    return float(shape_iou(anchors, sizes).max(axis=0).mean())


def _kmeans(sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    anchors = sizes[rng.integers(len(sizes), size=1)]
    while len(anchors) < count:  # k-means++, which gives rare sizes an anchor too
        odds = (1 - shape_iou(anchors, sizes).max(axis=0)).astype(float) ** 2 + 1e-12
        anchors = np.vstack([anchors, sizes[rng.choice(len(sizes), p=odds / odds.sum())]])
    for _ in range(30):
        owners = shape_iou(anchors, sizes).argmax(axis=0)
        for index in np.unique(owners):
            anchors[index] = sizes[owners == index].mean(axis=0)
    return anchors
