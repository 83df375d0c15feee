// Box-Cox for a result that is about to be standardized or summed. Such a result needs a small
// error beside its neighbours, and not the last bits, so these fast paths leave out the two-part
// arithmetic of box_cox.h and cost two thirds as much. Their general paths are those of box_cox.h.
#pragma once

#include <algorithm>

#include "box_cox.h"

namespace myops {

// log2(self + shift) = exponent + fraction, with an integer exponent and |fraction| < 0.6. The sum
// t = self + shift is taken exactly where it is near the shift, so a narrow column keeps its
// digits. If t is not positive and normal, then |exponent| is 120 or more.
template <class V>
struct QuickLog {
  using T = typename V::Scalar;
  using F = Format<T>;
  using Table = Log2Table<T, V::kTableSize>;

  V t, exponent, fraction;

  MYOPS_INLINE static QuickLog of_sum(V self, V shift) {
    auto [t, t_lo] = fast_two_sum(shift, self);
    // Tang's reduction, as in Log2Reduction: t * scale = 1 + r.
    auto offset = t.bits() - F::bits(Table::kStart);
    auto index = offset >> (F::kMantissa - std::countr_zero(unsigned(V::kTableSize)));
    auto exponent_bits = offset & -(typename F::Unsigned(1) << F::kMantissa);
    V scale = V::from_bits(V::lookup(Table::kReciprocal, index).bits() - exponent_bits);
    V r = fma(t_lo, scale, fma(t, scale, -1));
    V fraction = fma(r, polynomial(r, kSeries.of_r), V::lookup(kSeries.of_entry, index));
    if constexpr (V::kConvertsIntegers) {
      return {t, V::from_signed(exponent_bits) * F::pow2(-F::kMantissa), fraction};
    } else {
      return {t, binade(t, Table::kStart).k, fraction};
    }
  }

  template <bool S>
  MYOPS_INLINE static QuickLog at(BoxCoxPoint<V, S> p) {
    return of_sum(p.self, p.shift);
  }

  MYOPS_INLINE V value() const { return exponent + fraction; }

 private:
  // The constants of Log2Table, each with its two parts added up.
  struct Series {
    T of_entry[V::kTableSize];        // -log2 of each reciprocal
    T of_r[std::size(Table::kTail)];  // the polynomial for log2(1 + r) / r

    constexpr Series() {
      for (int i = 0; i < V::kTableSize; ++i) {
        of_entry[i] = Table::kLogHi[i] + Table::kLogLo[i] * std::numbers::log2e;
      }
      std::ranges::copy(Table::kTail, of_r);
      of_r[0] += std::numbers::log2e_v<T>;
    }
  };
  static constexpr Series kSeries{};
};

// The quick formulas divide by lambda, so the caller puts this in place of a lesser lambda. That
// changes a result by less than half a ULP.
template <class T>
constexpr T kLeastQuickLambda = Format<T>::pow2(-Format<T>::digits - 7);

// t^lambda = 2^z, for z and log2 t within kFastLimit.
template <class V>
struct QuickPower {
  V u, z;  // log2 t, and lambda times that
  Rounded<V> n;
  Exp2<V> power;

  template <bool S>
  MYOPS_INLINE QuickPower(BoxCoxPoint<V, S> p, QuickLog<V> log)
      : u(log.value()),
        z(p.lambda * u),
        n(z),
        power(n, fma(p.lambda, log.fraction, p.add_low(u, fma(p.lambda, log.exponent, -n.value)))) {
  }
};

// Within 4e-7 relative in float32, or 6e-8 t^lambda absolute if that is more.
struct QuickBoxCox : BoxCox {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 1> fast(BoxCoxPoint<V, S> p, QuickLog<V> log) {
    QuickPower<V> quick(p, log);
    return {{quick.power.minus(1) / p.lambda}, squared_norm(quick.z, quick.u)};
  }
};

// The value, and its derivatives by t and by lambda. The type of the logarithm picks the fast path.
struct BoxCoxAndPartials {
  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 3> fast(BoxCoxPoint<V, S> p, QuickLog<V> log) {
    constexpr auto ln2 = std::numbers::ln2_v<typename V::Scalar>;
    auto [u, z, n, power] = QuickPower<V>(p, log);
    V inverse = 1 / p.lambda, whole = power.minus(0), value = power.minus(1) * inverse;
    // The derivative by lambda is (t^lambda log t - value) / lambda, which cancels for a small z.
    V near = u * u * fma(fma(z, ln2, -1), power.tail, ln2 * ln2);
    V far = fma(whole, u * ln2, -value) * inverse;
    return {{value, whole / log.t, where(n.value == 0, near, far)}, squared_norm(z, u)};
  }

  template <class V, bool S>
  MYOPS_INLINE static FastResults<V, 3> fast(BoxCoxPoint<V, S> p, FastLog<V> log) {
    auto [partials, norm] = BoxCoxPartials::fast(p, log);
    return {{BoxCox::fast(p, log).values[0], partials[0], partials[1]}, norm};
  }

  template <class V, bool S>
  MYOPS_INLINE static std::array<V, 3> general(BoxCoxPoint<V, S> p) {
    auto [by_t, by_lambda] = BoxCoxPartials::general(p);
    return {BoxCox::general(p)[0], by_t, by_lambda};
  }
};

}  // namespace myops
