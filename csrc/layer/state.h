// A fitted layer's state, and the choices that its operators take as integers. Exported programs
// store those numbers and the order of the entries. torch_ops/_layer/state.py has the same, and
// says what each entry means.
#pragma once

namespace myops {

enum class Kind { BoxCox = 0, YeoJohnson = 1 };

enum class Direction { Forward = 0, Inverse = 1 };

// clang-format off
#define MYOPS_FOR_EACH_ENTRY(X)                                                              \
  X(lambda1) X(offset) X(scale) X(lambda2) X(floor) X(mean) X(std) X(low) X(high) X(span)    \
  X(has_tails) X(nonnegative) X(damping) X(anchor) X(low_knot) X(high_knot) X(is_clipped)
// clang-format on

// N is a number for one feature, or a vector for several.
template <class N>
struct State {
#define MYOPS_MEMBER(name) N name;
  MYOPS_FOR_EACH_ENTRY(MYOPS_MEMBER)
#undef MYOPS_MEMBER
};

constexpr int kEntryCount = sizeof(State<char>);

}  // namespace myops
