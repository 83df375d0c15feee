// Rounding a float32 up or down at random, so that the expected result is the float32.
#pragma once

#include "format.h"

namespace myops {

// 16 random bits in each lane, from a counter and a key. The rounds and their constants are those
// of Chris Wellons's hash lowbias32. Its last round changes only the low bits, which are not used.
template <class Bits>
MYOPS_INLINE Bits random_16_bits(Bits counter, uint32_t key0, uint32_t key1) {
  Bits x = counter + key0;
  x = (x ^ (x >> 16)) * 0x7feb352d + key1;
  return ((x ^ (x >> 15)) * 0x846ca68b) >> 16;
}

// Makes the low `Dropped` bits of x zero. They hold the fraction of a unit by which |x| lies above
// the float below it. Adding as many random bits carries into the kept ones with that probability,
// and a carry out of the mantissa steps the exponent, as it should. An infinity has no such
// fraction. A NaN's payload might carry, so the caller must put NaNs back.
template <int Dropped, class V>
MYOPS_INLINE V truncate_at_random(V x, typename V::Bits random) {
  return V::from_bits((x.bits() + (random >> (16 - Dropped))) & (~uint32_t(0) << Dropped));
}

// The two functions below take any float32 and 16 random bits. They give a float32 that the 16-bit
// format holds exactly, or one that overflows it.

// A bfloat16 is the high half of a float32, subnormals included.
template <class V>
MYOPS_INLINE V stochastic_bfloat16(V x, typename V::Bits random) {
  return where(x == x, truncate_at_random<16>(x, random), x);
}

// A float16 has 13 bits fewer than a float32, and a narrower range. Its subnormal numbers have the
// same spacing as its least normal ones. So a value below 2^-14 has 2^-14 added, is rounded as a
// normal number, and has 2^-14 taken off again. That addition errs by at most 2^-14 of the spacing.
template <class V>
MYOPS_INLINE V stochastic_half(V x, typename V::Bits random) {
  constexpr float kLeastNormal = 0x1p-14f;
  V size = abs(x), lift = where(size < kLeastNormal, V(kLeastNormal), 0);
  return where(x == x, with_sign_of(x, truncate_at_random<13>(size + lift, random) - lift), x);
}

}  // namespace myops
