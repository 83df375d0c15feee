"""Random arguments: shapes, dtypes, values and every kind of layout."""

import math

import torch

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
COMPLEX = [torch.complex64, torch.complex128]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
ALL_DTYPES = FLOATS + COMPLEX + INTEGERS + [torch.uint16, torch.uint32, torch.uint64]


class Source:
    """With `smooth`, arguments are small, of double precision and away from any edge. With
    `finite`, they hold no special value but 0.
    """

    def __init__(self, rng, smooth=False, finite=False):
        self.rng, self.smooth, self.finite = rng, smooth, smooth or finite
        self.generator = torch.Generator().manual_seed(rng.randrange(2**31))

    def one_of(self, *options):
        return self.rng.choice(options)

    def dtype(self, dtypes):
        return self.rng.choice(
            [d for d in dtypes if not self.smooth or d in (torch.float64, torch.complex128)]
        )

    def shape(self, least_rank=0):
        if self.smooth:
            return [self.one_of(2, 3) for _ in range(self.rng.randint(max(1, least_rank), 3))]
        shape = [
            self.one_of(2, 3, 1, 5, 2, 4, 1, 3) for _ in range(self.rng.randint(least_rank, 5))
        ]
        for sizes in ((13, 33, 67, 256, 300), (9, 70, 513, 1100, 0)):
            if shape and self.one_of(False, True):
                wider = list(shape)
                wider[self.rng.randrange(len(shape))] = self.one_of(*sizes)
                shape = wider if math.prod(wider) < 200_000 else shape
        return shape

    def within(self, shape):
        """A shape that broadcasts to the given one."""
        if self.one_of(True, False, False):
            return list(shape)
        return [self.one_of(n, 1) for n in shape[self.rng.randint(0, len(shape)) :]]

    def tensor(self, shape, dtype, low=-2.0, high=2.0, specials=(), writable=False):
        rank = len(shape)
        plain = self.one_of(True, False, False)
        order = list(range(rank)) if plain else self.rng.sample(range(rank), rank)
        if rank == 4 and self.one_of(False, False, True):
            order = [0, 2, 3, 1]  # channels_last
        stored, steps, offsets = [], [], []
        for size in shape:
            kind = (
                "dense"
                if plain
                else self.one_of("dense", "dense", "dense", "offset", "step", "expanded")
            )
            stored.append(
                min(size, 1) if kind == "expanded" and not (writable or self.smooth) else size
            )
            steps.append(2 if kind == "step" else 1)
            offsets.append(1 if kind == "offset" else 0)
        whole = [stored[d] * steps[d] + offsets[d] for d in order]
        base = self._values(whole, dtype, low, high, specials).permute(
            [order.index(d) for d in range(rank)]
        )
        view = base[tuple(slice(o, None, s) for o, s in zip(offsets, steps, strict=True))]
        view = view if stored == list(shape) else view.expand(shape)
        return view.conj() if dtype.is_complex and self.one_of(False, False, True) else view

    def _values(self, shape, dtype, low, high, specials):
        def uniform():
            return torch.empty(shape, dtype=torch.float64).uniform_(
                low, high, generator=self.generator
            )

        if dtype == torch.bool:
            return uniform() > (low + high) / 2
        if dtype.is_complex:
            return torch.complex(uniform(), uniform()).to(dtype)
        if not dtype.is_floating_point:
            return uniform().abs().long().to(dtype)
        values = uniform()
        for special in specials:
            if (not self.finite or special == 0) and self.one_of(False, True):
                values[torch.rand(shape, generator=self.generator) < 0.2] = special
        return values.to(dtype)
