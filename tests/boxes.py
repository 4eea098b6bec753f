"""A plain model of IOU, for boxes of x, y, width and height."""

import numpy as np


def overlap(a, b):
    sides = np.maximum(np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2]), 0)
    return sides.prod() / (a[2:].prod() + b[2:].prod() - sides.prod())


def mean_best_overlap(truths, guesses):
    return np.mean([max(overlap(a, b) for b in guesses) for a in truths] or [1])
