"""Seeded small programs that mix our operators with views, updates, numbers and graph breaks.

Each program has a twin in torch's own operators. If the twin too goes wrong when it is compiled,
the fault is probably torch's.
"""

import random
import re
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import torch_ops

# a and b require grad, p, q and r may be updated, h is a bfloat16 average, and c never changes.
IS_OVERWRITTEN = "modified by an inplace operation"
ARGUMENTS = "a, b, c, p, q, r, h, mask, u, v, n, step"
NUMBERS = [(0.5, 0.25, 1), (0.25, 0.625, 2), (0.7, 1.0, 3), (0.1, 0.0, 2)]
VIEWS = ["{}", "{}", "{}", "{}.T", "{}.view(-1).view_as(c)"]
PARTS = ["[1:]", "[:-1]", "[:, 1:]", "[:, :-1]"]


def _lerp(a, b, weight):
    return a + weight * (b - a)


def _foreach_lerp_(targets, ends, weight):
    weights = weight if isinstance(weight, list) else [weight] * len(targets)
    for target, value in zip(targets, list(map(_lerp, targets, ends, weights)), strict=True):
        target.copy_(value)


def _box_cox(x, k, shift=0, eps=0):
    return ((x + shift).clamp(min=eps) ** (k + 0.01) - 1) / (k + 0.01)


TWINS = SimpleNamespace(
    lerp=_lerp,
    lerp_=lambda a, b, weight: a.copy_(_lerp(a.clone(), b, weight)),
    foreach_lerp_=_foreach_lerp_,
    box_cox=_box_cox,
    inv_box_cox=lambda y, k, shift=0: (y * k).exp() - shift,
    yeo_johnson=lambda x, k: x.tanh() * k,
    select=lambda m, x, y: torch.where(m[:, None] if m.ndim == 1 else m, x, y),
    where=torch.where,
    broadcast_to=lambda x, shape: x.expand(shape).clone(),
    broadcast_args=torch.broadcast_shapes,
)
OUR_NAMES = {
    "ops": torch.ops.myops,
    "functions": torch_ops,
    "average": torch_ops.swa_utils.get_ema_multi_avg_fn(0.7),
}
TWIN_NAMES = {
    "ops": TWINS,
    "functions": TWINS,
    "average": lambda targets, ends, _: torch._foreach_copy_(targets, ends),
}


class Writer:
    """Writes the lines of one program. Every named tensor is square, and of one size."""

    def __init__(self, rng):
        self.rng, self.pick = rng, lambda *options: rng.choice(options)
        self.trains = rng.random() < 0.5
        self.tracked, self.plain = ["a", "b"], ["p", "q", "r"]

    def name(self, tracked):
        return self.pick("c", "h.to(c.dtype)", *self.plain * 2, *self.tracked * 2 * tracked)

    def whole(self, tracked):
        name = self.name(tracked)
        return self.pick(*VIEWS[: None if name in "abcpqr" else -1]).format(name)

    def broadcast(self, tracked):
        return self.whole(tracked) + self.pick("", "", "", "[0]", "[:, :1]", "[1, 1]")

    def number(self):
        return self.pick("u", "u", "v", "1 - u", "u * v", "1 / n", "0.3", "1", "n - 2")

    def parameter(self, tracked):
        return self.pick(self.number(), self.number(), f"{self.broadcast(tracked)}.sigmoid()")

    def value(self, tracked):
        ours, x, k = self.pick("ops", "functions"), self.whole(tracked), self.parameter(tracked)
        other, mask = self.broadcast(tracked), self.pick("mask", "mask.T", "mask[0]", "c > 0")
        branches = [x, self.pick(other, self.number())]
        self.rng.shuffle(branches)
        shift = self.pick("", f", {self.parameter(tracked)}")
        return self.pick(
            *[f"{ours}.lerp({x}, {other}, {k})"] * 3,
            f"{ours}.lerp_({x} * 1, {other}, {k})",
            f"{ours}.select({mask}, {', '.join(branches)})",
            f"{ours}.where({mask}, {', '.join(branches)})",
            f"{ours}.select(mask, {self.number()}, 0.5) * {x}",
            f"{ours}.box_cox({x}.cos() + 3, {k}{shift})",
            f"{ours}.box_cox(c, 1{shift}, eps=u)",
            f"{ours}.inv_box_cox({x}.sin() / 2, {k}{shift})",
            f"{ours}.yeo_johnson({x}, {k})",
            f"{ours}.broadcast_to({other}, {ours}.broadcast_args(c.shape, [1]))",
            f"{x} * ({self.number()}) + {other}",
            f"{x}.sin()",
        )

    def assignment(self):
        tracked = self.trains and self.rng.random() < 0.6
        name, value = f"t{len(self.tracked) + len(self.plain)}", self.value(tracked)
        (self.tracked if tracked else self.plain).append(name)
        return [f"{name} = {value}"]

    def update(self):
        ours, k = self.pick("ops", "functions"), self.number()
        first, second = (name + self.pick("", ".T") for name in self.rng.sample(self.plain, 2))
        x, y = self.whole(False), self.whole(False)
        part, other_part = self.rng.choices(self.pick(PARTS[:2], PARTS[2:]), k=2)
        weights = self.pick(k, f"[{k}, {self.parameter(False)}]", "c[0, 0].sigmoid()")
        line = self.pick(
            f"{ours}.lerp_({first}, {self.broadcast(False)}, {self.parameter(False)})",
            f"{ours}.lerp_({first}{part}, {x}{other_part}, {k})",
            f"{ours}.foreach_lerp_([{first}, {second}], [{x}, {y}], {k})",
            f"functions.foreach_lerp_([{first}, {second}], [{x}, {y}], {weights})",
            f"functions.foreach_lerp_([{first}{part}, {second}], [{x}{other_part}, {y}], {k})",
            f"average([{first}, h], [{x}, c], step)",
            f"{first}.add_({x} * 1, alpha=-0.1)",
            f"{first}{part}.mul_({k})",
        )
        return [line]

    def graph_break(self):
        loop = ["for _ in range(2):", "    if c.sum() > 1e9:", "        break"]
        return self.pick(["torch._dynamo.graph_break()"], [*loop, "    " + self.update()[0]])

    def source(self):
        kinds = [self.assignment] * 6 + [self.update] * 5 + [self.graph_break]
        lines = self.assignment()
        for _ in range(self.rng.randint(2, 6)):
            lines += self.pick(*kinds)()
        names = [name for name in self.tracked + self.plain if re.fullmatch(r"t\d+", name)]
        lines.append(f"return [{', '.join(self.rng.sample(names, min(len(names), 3)))}]")
        return "\n    ".join([f"def program({ARGUMENTS}):", *lines])


@dataclass
class Program:
    source: str
    size: int
    dtype: torch.dtype
    dynamic: bool | None

    def outcomes(self, names, backend=None):
        """The results, the updated tensors and the gradients of several calls in a row."""
        scope = {"torch": torch, **names}
        exec(self.source, scope)
        function = scope["program"]
        if backend:
            torch.compiler.reset()
            function = torch.compile(function, backend=backend, dynamic=self.dynamic)
        torch.manual_seed(0)
        a, b, c, *state = (torch.randn(self.size, self.size, dtype=self.dtype) for _ in range(6))
        leaves, mask = [a.requires_grad_(), b.requires_grad_()], torch.rand_like(c) < 0.5
        state.append(torch.randn_like(c).bfloat16())
        outcomes = []
        for step, numbers in enumerate(NUMBERS):
            results = function(a, b, c, *state, mask, *numbers, torch.tensor(step))
            loss = sum((result * c).mean() for result in results) + (a * b).mean()
            grads = torch.autograd.grad(loss, leaves, loss.new_tensor(c.numel()))
            outcomes.append([t.detach().clone() for t in (*results, *state, *grads)])
        return outcomes

    def mismatch(self, names, backend):
        """How the compiled program differs from the eager one, or None."""
        expected = self.outcomes(names)
        tolerance = 1e-3 if self.dtype == torch.float32 else 1e-6
        try:
            # Torch's cache would serve another program's graph, whose inputs overlap differently.
            with torch.compiler.config.patch(cache_key_tag=self.source):
                results = self.outcomes(names, backend)
            assert_close(results, expected, rtol=tolerance, atol=tolerance)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None


def new_program(seed):
    rng = random.Random(seed)
    while True:
        # Inductor fuses every call of the lesser size, and calls our kernels for some of the other.
        size, dtype = rng.choice([6, 68]), rng.choice([torch.float32] * 3 + [torch.float64])
        program = Program(Writer(rng).source(), size, dtype, rng.choice([None, None, None, True]))
        try:
            program.outcomes(OUR_NAMES)
        except RuntimeError as error:
            # Eager mode itself refuses a program that overwrites what its backward needs.
            if IS_OVERWRITTEN not in str(error):
                raise
        else:
            return program


def assert_compiles_to_the_same(seed, backend):
    program = new_program(seed)
    if problem := program.mismatch(OUR_NAMES, backend):
        twin = program.mismatch(TWIN_NAMES, backend) or "is right"
        if IS_OVERWRITTEN in problem and IS_OVERWRITTEN in twin:
            pytest.xfail("torch saves a graph's input for backward, and a later graph updates it")
        raise AssertionError(f"{program.source}\n{problem}\n\nThe twin: {twin}")
