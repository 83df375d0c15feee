#include "rows.h"

namespace myops {
namespace {

enum { kSelf, kEnd, kWeight, kOut };

template <class V>
MYOPS_INLINE bool any_lane_not_finite(V value) {
  // A sum that overflows is a false alarm, which costs only time.
  for (size_t i = 1; i < std::size(value.r); ++i) {
    value.r[0] += value.r[i];
  }
  return isa::any(value.r[0] - value.r[0] != 0);
}

// Stepping from the nearer end makes the result exact at weights 0 and 1.
struct Lerp {
  template <class V>
  MYOPS_INLINE V operator()(V self, V end, V weight) const {
    V span = end - self;
    auto near_self = abs(weight) < 0.5f;
    V result = fma(where(near_self, weight, weight - 1), span, where(near_self, self, end));
    if (any_lane_not_finite(span)) [[unlikely]] {
      // The weighted sum takes no difference. An end whose weight is 0 is left out of it.
      V sum =
          fma(weight, where(weight == 0, V(0), end), where(weight == 1, V(0), (1 - weight) * self));
      return where(span - span == 0, result, sum);
    }
    return result;
  }
};

// Lanes alternate between real and imaginary parts.
template <class V>
MYOPS_INLINE V complex_lerp(V self, V end, V weight) {
  auto real = [](int lane) { return lane & ~1; };
  auto imag = [](int lane) { return lane | 1; };
  auto other = [](int lane) { return lane ^ 1; };
  static constexpr
      typename V::Scalar kSigns[] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
  V sign = generate<typename V::Scalar, V::kSize / V::kLanes>([](int) {
    return Vec<typename V::Scalar, 1>::load(reinterpret_cast<const char*>(kSigns), 0).r[0];
  });

  V a = weight.shuffle(real), b = weight.shuffle(imag), span = end - self;
  auto near_self = a * a + b * b < 0.25f;
  V base = fma(b * sign, span.shuffle(other), where(near_self, self, end));
  return fma(where(near_self, a, a - 1), span, base);
}

// The common 16-bit operands are converted in registers, not staged.
template <class T, class Self = T, class End = T, class Weight = T>
void run(const Loop& loop) {
  Ternary<T, Self, End, Weight, Lerp{}>::run(loop);
}

template <class Short>
void run_with_short_end(const Loop& loop) {
  auto is_short = [&](int k) { return loop.operands[k].dtype == kDtype<Short>; };
  if (!is_short(kSelf) || !is_short(kOut)) {
    run<float, float, Short>(loop);
  } else if (is_short(kWeight)) {
    run<float, Short, Short, Short>(loop);
  } else {
    run<float, Short, Short>(loop);
  }
}

template <class T>
void run_complex(const Loop& loop) {
  using V = Vec<T, 2>;
  for_each_block(loop, {}, V::kSize / 2, [&](const Pointers& arrays, int64_t count) {
    for (int64_t i = 0; i < 2 * count; i += V::kSize) {
      Lanes<V> lanes(loop, arrays, i);
      lanes.store(kOut, complex_lerp(lanes[kSelf], lanes[kEnd], lanes[kWeight]));
    }
  });
}

}  // namespace

MYOPS_KERNEL(lerp) {
  const ScalarType end = loop.operands[kEnd].dtype;
  switch (loop.compute) {
    case ScalarType::ComplexDouble:
      return run_complex<double>(loop);
    case ScalarType::ComplexFloat:
      return run_complex<float>(loop);
    case ScalarType::Double:
      return run<double>(loop);
    default:
      return end == ScalarType::BFloat16 ? run_with_short_end<BFloat16>(loop)
             : end == ScalarType::Half   ? run_with_short_end<Half>(loop)
                                         : run<float>(loop);
  }
}

}  // namespace myops
