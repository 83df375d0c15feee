"""Print csrc/math/coefficients.h. `make coefficients` rewrites the header."""

from collections.abc import Callable
from itertools import pairwise

import mpmath
import numpy as np
from mpmath import mpf

mpmath.mp.prec = 400

Function = Callable[[mpf], mpf]
ROUND = {"float": lambda x: float(np.float32(float(x))), "double": float}


def fit(f: Function, low: float, high: float, terms: int, ctype: str) -> tuple[list[float], mpf]:
    """A near-minimax polynomial for f, lowest order first, and its worst absolute error.

    This is least squares on Chebyshev nodes. Coefficients are rounded one at a time and the rest
    fitted again, so the later ones absorb the rounding of the earlier.
    """
    count = 6 * terms
    nodes = [
        (low + high) / 2 + (high - low) / 2 * mpmath.cospi((k + mpf(0.5)) / count)
        for k in range(count)
    ]
    residual = mpmath.matrix([f(x) for x in nodes])
    coefficients = []
    for order in range(terms):
        powers = mpmath.matrix([[x**k for k in range(order, terms)] for x in nodes])
        coefficients.append(ROUND[ctype](mpmath.lu_solve(powers, residual)[0]))
        residual -= powers[:, 0] * coefficients[-1]
    return coefficients, mpmath.norm(residual, mpmath.inf)


def literal(value: float, ctype: str) -> str:
    digits, exponent = value.hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{'f' if ctype == 'float' else ''}"


def print_array(name: str, values: list[float], ctype: str) -> None:
    print(f"  static constexpr {ctype} {name}[] = {{")
    for start in range(0, len(values), 3):
        print("     ", *(literal(value, ctype) + "," for value in values[start : start + 3]))
    print("  };")


def print_polynomial(
    name: str, formula: str, f: Function, low: float, high: float, terms: int, ctype: str
) -> None:
    coefficients, error = fit(f, low, high, terms, ctype)
    print(f"  // {formula} on [{low}, {high}], within {float(error):.1e}.")
    print_array(name, coefficients, ctype)


def print_split(name: str, value: mpf, bits: int, ctype: str) -> None:
    with mpmath.workprec(bits):
        high = +value
    for suffix, part in (("Hi", high), ("Lo", value - high)):
        print(f"  static constexpr {ctype} {name}{suffix} = {literal(ROUND[ctype](part), ctype)};")


def log_tail(x: mpf) -> mpf:
    w = mpmath.sqrt(x)
    return (2 * mpmath.atanh(w / 2) - w - w**3 / 12) / w**5


def exp_tail(x: mpf) -> mpf:
    return (mpmath.expm1(x) - x) / x**2


def exp2_tail(x: mpf) -> mpf:
    return exp_tail(x * mpmath.ln2) * mpmath.ln2**2


def short_reciprocal(low: float, high: float) -> float:
    """The c that brings [low, high) nearest to 1, of those for which t c - 1 is always a float."""
    if low < 1 < high:
        return 1.0

    def reach(c: float) -> float:
        return max(abs(low * c - 1), abs(high * c - 1))

    # t c - 1 is a multiple of 2^-bits ULP of t, and may be 2^digits times that.
    candidates = [(n / 2**bits, bits) for bits in range(10) for n in range(1, 2 ** (bits + 1))]
    return min((c for c, bits in candidates if reach(c) <= (1 + (low > 1)) / 2**bits), key=reach)


def print_log2_table(entries: int, terms: int, quick_terms: int, ctype: str) -> None:
    """The intervals are equal steps in a float's bits, with 1 in the middle of one."""
    steps = [(k - 0.5) / entries - 0.5 for k in range(entries + 1)]
    intervals = list(pairwise(1 + (step if step > 0 else step / 2) for step in steps))
    reciprocals = [short_reciprocal(*interval) for interval in intervals]
    logs = [-mpmath.log(c, 2) for c in reciprocals]
    high = [mpmath.nint(log * 2**16) / 2**16 for log in logs]
    low = [(a - b) * mpmath.ln2 for a, b in zip(logs, high, strict=True)]
    ends = [t * c - 1 for pair, c in zip(intervals, reciprocals, strict=True) for t in pair]
    log2e = ROUND[ctype](1 / mpmath.ln2)

    print(f"template <>\nstruct Log2Table<{ctype}, {entries}> {{")
    print(f"  static constexpr {ctype} kStart = {literal(intervals[0][0], ctype)};")
    print_array("kReciprocal", reciprocals, ctype)
    print("  // -log2(reciprocal) = kLogHi + kLogLo log2(e)")
    print_array("kLogHi", [float(value) for value in high], ctype)
    print_array("kLogLo", [ROUND[ctype](value) for value in low], ctype)
    reach = round(min(ends) - 0.001, 3), round(max(ends) + 0.001, 3)

    def ratio(x: mpf) -> mpf:
        return mpmath.log(1 + x, 2) / x

    formula = "log2(1 + x) / x less the rounded log2(e)"
    print_polynomial("kTail", formula, lambda x: ratio(x) - log2e, *reach, terms, ctype)
    print("  // For QuickLog: -log2(reciprocal) in one part, and a shorter polynomial.")
    print_array("kLog", [ROUND[ctype](value) for value in logs], ctype)
    print_polynomial("kQuickRatio", "log2(1 + x) / x", ratio, *reach, quick_terms, ctype)
    print("};\n")


def print_coefficients(digits: int, exponent_bits: int, terms: list[int], ctype: str) -> None:
    print(f"template <>\nstruct Coefficients<{ctype}> {{")
    print("  // The high part is short, so its product with any exponent is exact.")
    print_split("kLn2", mpmath.log(2), digits - exponent_bits, ctype)
    rest = ROUND[ctype](1 / mpmath.ln2 - ROUND[ctype](1 / mpmath.ln2))
    print("  // What the rounded log2(e) falls short by.")
    print(f"  static constexpr {ctype} kLog2eLo = {literal(rest, ctype)};")
    print_split("kTwelfth", mpf(1) / 12, digits, ctype)
    formula = "(2 atanh(w/2) - w - w^3/12) / w^5 in w^2"
    print_polynomial("kLogTail", formula, log_tail, 0, 0.118, terms[0], ctype)
    print_polynomial("kExpTail", "(e^x - 1 - x) / x^2", exp_tail, -0.7, 0.7, terms[1], ctype)
    formula = "(2^x - 1 - x log 2) / x^2"
    print_polynomial("kExp2Tail", formula, exp2_tail, -0.8, 0.8, terms[2], ctype)
    print_polynomial("kQuickExp2Tail", formula, exp2_tail, -0.501, 0.501, terms[3], ctype)
    print("};\n")


def main() -> None:
    print("// Generated by tools/coefficients.py. Polynomials start at the lowest order.")
    print("#pragma once\n\n// clang-format off\nnamespace myops {\n")
    print("template <class T>\nstruct Coefficients;\n")
    print_coefficients(24, 9, [3, 7, 6, 5], "float")
    print_coefficients(53, 12, [8, 13, 12, 10], "double")
    print("template <class T, int Entries>\nstruct Log2Table;\n")
    print_log2_table(8, 6, 5, "float")
    print_log2_table(16, 5, 5, "float")
    print_log2_table(8, 12, 10, "double")
    print_log2_table(16, 10, 8, "double")
    print("}  // namespace myops")


if __name__ == "__main__":
    main()
