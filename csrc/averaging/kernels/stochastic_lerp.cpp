// lerp of a 16-bit `self`, computed in float32 and rounded up or down at random.
#include "cpu/loops/vectors.h"
#include "math/lerp.h"
#include "math/stochastic_rounding.h"
#include "ops/kernels/parameters.h"

namespace myops {
namespace {

enum { kSelf, kEnd, kWeight, kIndex, kOut };

// `self` and the result are of type Short, and `end` is read as End.
template <class Short, class End>
void lerp_and_round(const Loop& loop) {
  using V = Vec<float, 4>;
  const Dtypes dtypes = {kDtype<Short>, kDtype<End>, ScalarType::Float, ScalarType::UInt32,
                         kDtype<Short>};
  for_each_block(loop, dtypes, V::kSize, [&](const Pointers& given, int64_t count) {
    // The compiler knows that no store changes these local copies, so it keeps them in registers.
    const Pointers at = given;
    const auto keys = parameters_of<StochasticParameters>(loop);
    for (int64_t i = 0; i < count; i += V::kSize) {
      auto random = random_16_bits(V::Bits::load_cached(at[kIndex], i), keys.key0, keys.key1);
      V exact = real_lerp(V::load<Short>(at[kSelf], i), V::load<End>(at[kEnd], i),
                          V::load_cached(at[kWeight], i));
      if constexpr (std::is_same_v<Short, Half>) {
        stochastic_half(exact, random).template store<Half>(at[kOut], i);
      } else {
        stochastic_bfloat16(exact, random).template store<ExactBFloat16>(at[kOut], i);
      }
    }
  });
}

template <class Short>
void update_short(const Loop& loop) {
  if (loop.operands[kEnd].dtype == kDtype<Short>) {
    lerp_and_round<Short, Short>(loop);
  } else {
    lerp_and_round<Short, float>(loop);
  }
}

}  // namespace

MYOPS_KERNEL(stochastic_lerp) {
  if (loop.operands[kOut].dtype == ScalarType::Half) {
    update_short<Half>(loop);
  } else {
    update_short<BFloat16>(loop);
  }
}

}  // namespace myops
