#include <functional>

#include "cpu/loops/rows.h"
#include "math/lerp.h"
#include "math/stochastic_rounding.h"
#include "parameters.h"

namespace myops {
namespace {

enum { kSelf, kEnd, kWeight, kIndex, kOut };

template <class Short, class End>
void run(const Loop& loop) {
  using V = Vec<float, 4>;
  const Dtypes dtypes = {kDtype<Short>, kDtype<End>, ScalarType::Float, ScalarType::UInt32,
                         kDtype<Short>};
  const int64_t* steps = loop.operands[kWeight].strides;
  const bool is_constant = std::all_of(steps, steps + loop.ndim, std::logical_not());
  for_each_block(loop, dtypes, V::kSize, [&](const Pointers& given, int64_t count) {
    // Local copies, which the stores cannot alias.
    const Pointers at = given;
    const auto keys = parameters_of<StochasticParameters>(loop);
    const auto round = [&](auto weight_at) MYOPS_INLINE_LAMBDA {
      for (int64_t i = 0; i < count; i += V::kSize) {
        auto random = random_16_bits(V::Bits::load_cached(at[kIndex], i), keys.key0, keys.key1);
        V exact = Lerp()(V::load<Short>(at[kSelf], i), V::load<End>(at[kEnd], i), weight_at(i));
        if constexpr (std::is_same_v<Short, Half>) {
          stochastic_half(exact, random).template store<Half>(at[kOut], i);
        } else {
          stochastic_bfloat16(exact, random).template store<ExactBFloat16>(at[kOut], i);
        }
      }
    };
    // What lerp derives from a constant weight is then computed once.
    if (is_constant && count > 0) {
      round([weight = *reinterpret_cast<float*>(at[kWeight])](int64_t)
                MYOPS_INLINE_LAMBDA { return V(weight); });
    } else {
      round([&](int64_t i) MYOPS_INLINE_LAMBDA { return V::load_cached(at[kWeight], i); });
    }
  });
}

template <class Short>
void run_by_end(const Loop& loop) {
  (loop.operands[kEnd].dtype == kDtype<Short> ? run<Short, Short> : run<Short, float>)(loop);
}

}  // namespace

MYOPS_KERNEL(stochastic_lerp) {
  if (loop.operands[kOut].dtype == ScalarType::Half) {
    run_by_end<Half>(loop);
  } else {
    run_by_end<BFloat16>(loop);
  }
}

}  // namespace myops
