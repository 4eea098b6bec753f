"""Random calls of the functions that reshape, search and multiply tensors, mixed with indexing and reductions."""

import numpy as np

from tests.engine.tensor_queries import (
    MASK_REDUCTIONS,
    REDUCTIONS,
    ROUNDED_REDUCTIONS,
    Null,
    TermMaker,
    column,
    composed,
    literal,
    unless_fewer,
)

POSITIONS = {"ARGMAX": unless_fewer(1, np.argmax), "ARGMIN": unless_fewer(1, np.argmin)}


def call(name, rank, function, *terms):
    return composed(f"{name}({', '.join(term.text for term in terms)})", rank, function, *terms)


def reshaped(array, *lengths):
    if min(lengths) < -1:
        raise ValueError  # NumPy takes any negative length for -1
    return array.reshape(lengths)


def softmax(array, axis=-1):
    powers = np.exp(array - np.max(array.astype(float), int(axis), keepdims=True, initial=-np.inf))
    return powers / powers.sum(int(axis), keepdims=True)


def max_similarity(query, document):
    scores = query @ document.T
    if not len(document):
        raise Null
    return scores.max(axis=1).sum()


def differing_bits(a, b, width):
    return sum(((int(x) ^ int(y)) % 2**width).bit_count() for x, y in zip(a, b, strict=True))


class FunctionMaker(TermMaker):
    def steps(self):
        return [*super().steps(), self.reshaped, self.transposed, self.joined, self.searched, self.multiplied]

    def _axis(self, rank):
        """No argument, or one."""
        return self.pick([], [literal(self.rng.randrange(-rank, rank))])

    def reshaped(self, base):
        lengths = self.pick([-1], [-1, 1], [2, -1], [1, -1, 3], [-1, 4], [2, 2], [0, 3])
        by_row = self.pick(column("n"), column("k"), call("LEN", 0, len, base))
        flipped = self.transposed(base)
        return self.pick(
            call("FLATTEN", 1, np.ravel, base),
            call("RESHAPE", len(lengths), np.reshape, base, literal(lengths)),
            call("RESHAPE", len(lengths), reshaped, base, *map(literal, lengths)),
            call("RESHAPE", 2, reshaped, base, by_row, literal(-1)),
            call("RESHAPE", base.rank, np.reshape, base, call("SHAPE", 1, np.shape, flipped)),
        )

    def transposed(self, base):
        order = [axis - self.pick(0, base.rank) for axis in self.rng.sample(range(base.rank), base.rank)]
        axes = self.pick([], [literal(order)], list(map(literal, order)))
        return call(
            "TRANSPOSE", base.rank, lambda array, *given: array.transpose(order if given else None), base, *axes
        )

    def joined(self, base):
        part = composed(f"{base.text}[:1]", base.rank, lambda array: array[:1], base)
        others = [base, self.transposed(base), part, self.chosen(base), call("ABS", base.rank, np.abs, base)]
        terms = [base, *self.rng.sample(others, self.pick(1, 1, 2))]
        name, join, rank = self.pick(("CONCAT", np.concatenate, base.rank), ("STACK", np.stack, base.rank + 1))
        count = len(terms)
        return call(name, rank, lambda *args: join(args[:count], *map(int, args[count:])), *terms, *self._axis(rank))

    def searched(self, base):
        axis, is_vector = self._axis(base.rank), base.rank == 1
        return self.pick(
            call("SORT", base.rank, lambda array, axis=-1: np.sort(array, int(axis)), base, *axis),
            call("ARGSORT", base.rank, lambda array, axis=-1: np.argsort(array, int(axis), "stable"), base, *axis),
            call("UNIQUE", 1, np.unique, base),
            call("NONZERO", 2 - is_vector, np.flatnonzero if is_vector else np.nonzero, base),
            self.reduced(base, POSITIONS),
            self.reduced(base, POSITIONS),
        )

    def multiplied(self, base):
        order = [*range(base.rank - 2), -1, -2][: base.rank]
        flipped = call("TRANSPOSE", base.rank, np.transpose, base, literal(order))
        constants = [literal(np.arange(np.prod(shape)).reshape(shape).tolist()) for shape in (4, (4, 2), (2, 3, 4))]
        a, b = self.rng.sample([base, self.pick(flipped, flipped, self.tensor(0), *constants)], 2)
        rank = max(a.rank, b.rank) - (min(a.rank, b.rank) == 1)
        return call("MATMUL", rank, np.matmul, a, b)

    def of_vectors(self):
        matrices = [column("boxes"), column("grid"), literal([[1, 0, -2, 0.5], [0, 1, 1, 1]])]
        matrices.append(composed("cube[1]", 2, lambda array: array[1], column("cube")))
        pixels = [composed(f"cube[{n}, 1]", 1, lambda array, n=n: array[n, 1], column("cube")) for n in (0, 1)]
        pixels += [literal([0, 255, 7, 128]), call("FLATTEN", 1, np.ravel, column("image"))]
        backwards = composed("labels[::-1]", 1, lambda array: array[::-1], column("labels"))
        vector = call("FLATTEN", 1, np.ravel, self.tensor(1))
        return self.pick(
            call("LINF_NORM", 0, lambda array: np.abs(array).max(initial=0), vector),
            call("MAXSIM", 0, max_similarity, self.pick(*matrices), self.pick(*matrices)),
            call("HAMMING_DISTANCE", 0, lambda a, b: differing_bits(a, b, 8), *self.rng.sample(pixels, 2)),
            call("HAMMING_DISTANCE", 0, lambda a, b: differing_bits(a, b, 64), column("labels"), backwards),
        )

    def _softmax(self, base):
        return call("SOFTMAX", base.rank, softmax, base, *self._axis(base.rank))

    def _logical(self):
        a = self.compared(base := self.tensor(1), self.scalar())
        opposite = call("LOGICAL_NOT", base.rank, np.logical_not, base)
        name, function = self.pick(("LOGICAL_AND", np.logical_and), ("LOGICAL_OR", np.logical_or))
        return call(name, base.rank, function, a, opposite)

    def number(self):
        """A scalar from a reduction along an axis, which the fused tier computes without building it."""
        base = self.pick(*map(column, ("cube", "image", "boxes", "grid")))
        base = self.pick(base, base, self.combined(base), self.chosen(base))
        if self.rng.random() < 0.25:
            mask = self.reduced(self.compared(base, self.scalar()), MASK_REDUCTIONS)
            return self.reduced(mask, MASK_REDUCTIONS, is_whole=True) if mask.rank else mask
        term = self.pick(self._softmax(base), *[self.reduced(base, REDUCTIONS | ROUNDED_REDUCTIONS)] * 5)
        if term.rank and not term.text.startswith(("SOFTMAX", "STDDEV", "AVG", "PROD")):
            term = self.pick(self.sliced, self.combined, self.reduced, lambda same: same)(term)
        # COUNT_NONZERO would tell a float32 that has vanished from a tiny float64.
        last = {name: REDUCTIONS[name] for name in ("SUM", "AVG", "MIN", "AMAX")}
        return self.reduced(term, last, is_whole=True) if term.rank else term

    def anything(self):
        base = self.tensor(self.pick(0, 0, 1, 2))
        step = self.pick(self.reshaped, self.transposed, self.joined, self.searched, self.searched, self.multiplied)
        return self.pick(
            *[lambda: step(base)] * 6,
            lambda: self.of_shape(self.tensor(2)),
            lambda: self._softmax(base),
            self._logical,
            self.of_vectors,
        )()
