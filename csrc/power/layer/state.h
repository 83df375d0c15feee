// A fitted layer's state, and the choices that its operators take as integers. Exported programs
// store those numbers and the order of the entries. torch_ops/_power/layer/state.py has the same,
// and says what each entry means.
#pragma once

namespace myops {

enum class Kind { BoxCox = 0, YeoJohnson = 1 };

enum class Direction { Forward = 0, Inverse = 1 };

// What a standardized curve does beyond its knots.
enum class Tails {
  None = 0,         // The power transform goes on.
  Logarithmic = 1,  // A layer's tails. They are flat for a feature that was fitted with Flat ones.
  Flat = 2,         // The knots are the ends of the data.
  Tangent = 3,      // A window's tails. They leave those ends with the middle's slope.
};

// The format of a stored state.
constexpr int kStateVersion = 4;

// A constant column has no spread to standardize by. It is given the range t = 1 ± kConstantSpread,
// which the layer maps to the outputs from -1 to 1, and the span of an ordinary column for its
// tails.
constexpr double kConstantSpread = 0.25, kConstantSpan = 8;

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

// The position of each entry.
namespace entry {
#define MYOPS_POSITION(name) name,
enum { MYOPS_FOR_EACH_ENTRY(MYOPS_POSITION) kCount };
#undef MYOPS_POSITION
}  // namespace entry

constexpr int kEntryCount = entry::kCount;

}  // namespace myops
