// A whole layer: a curve of layer_curves.h, standardized, and with tails.
//
// Beyond a knot, y = y_knot ± height * log(1 + excess / width). The excess is d's distance from the
// knot, the height a quarter of the fitted range of outputs, and the width a quarter of the way
// from the knot to the far end of the data. A feature has tails if its span is positive.
#pragma once

#include "layer_curves.h"

namespace myops {

// A knot also stands where the output is this far beyond the span, however lambda has trained.
constexpr float kGreatestOutput = 1000;
// A tail's logarithm is below 1455, so with this height at most, the output fits float16.
constexpr float kGreatestHeight = 32;

// Where an element lies: on the curve at `d`, or `excess` beyond a knot at `d`.
template <class V>
struct Place {
  using Mask = typename V::Mask;

  V d, y;  // of the curve there
  Mask up, past_reach, capped;
  Reach<V> reach;
  V excess = 0;

  MYOPS_INLINE Mask in_tail() const { return past_reach | capped; }
};

template <class Curve>
struct Layer {
  template <class V>
  MYOPS_INLINE static V height(LayerPoint<V> p) {
    return min(p.span * 0.25f, V(kGreatestHeight));
  }

  template <class V>
  MYOPS_INLINE static V cap(LayerPoint<V> p) {
    return where(p.span > 0, p.span + kGreatestOutput, FormatOf<V>::kInf);
  }

  // From the data's end to the knot. A capped knot may lie within the data.
  template <class V>
  MYOPS_INLINE static V margin(LayerPoint<V> p, const Place<V>& at) {
    return where(at.up, at.d - p.high, p.low - at.d);
  }

  template <class V>
  MYOPS_INLINE static V width(LayerPoint<V> p, const Place<V>& at) {
    V quarter = fma(max(V(0), margin(p, at)), 0.25f, fma(p.high, 0.25f, p.low * -0.25f));
    return min(V(FormatOf<V>::max()), quarter);
  }

  // A fast path knows no knots. They lie beyond kGreatestOutput, which fails the lane, or outside
  // the fitted range, which only gives its norm a minus sign for review().
  template <class V>
  MYOPS_INLINE static V unless_outside(LayerPoint<V> p, V d, V y, V norm) {
    V size = y * (kFastLimit / kGreatestOutput);
    V outside = V::from_bits((d - p.low).bits() | (p.high - d).bits());
    return where(p.span > 0, with_sign_of(outside, fma(size, size, norm)), norm);
  }

  // Most values outside the fitted range are short of their knot, so their fast result stands.
  template <class V>
  [[gnu::noinline]] static V review(LayerPoint<V> p, V d, V norm) {
    return where(within_reach(p, d).past_reach, V(FormatOf<V>::kInf), abs(norm));
  }

  template <class V>
  MYOPS_INLINE static FastLog<V> base(LayerPoint<V> p, V d) {
    return FastLog<V>::at(Curve::simple_point(p, d));
  }

  // d, or the knot that the curve's reach puts before it.
  template <class V>
  MYOPS_INLINE static Place<V> within_reach(LayerPoint<V> p, V d) {
    Place<V> at;
    at.up = d > p.high;
    at.reach = Curve::reach(p, at.up);
    V knot = where(at.up, p.high + at.reach.distance, p.low - at.reach.distance);
    // Up to here, d / scale does not overflow.
    V greatest = min(p.scale * 0.999f, V(1)) * FormatOf<V>::max();
    at.reach.rate = where(abs(knot) < greatest, at.reach.rate, 0);
    knot = min(greatest, max(-greatest, knot));
    at.past_reach = (p.span > 0) & ((at.up & (d > knot)) | (~at.up & (d < knot)));
    at.d = where(at.past_reach, knot, d);
    return at;
  }

  template <class V>
  [[gnu::noinline]] static Place<V> place_of_input(LayerPoint<V> p) {
    V d = p.self - p.offset;
    Place<V> at = within_reach(p, d);
    at.y = (Curve::value(p, at.d) - p.mean) / p.std;
    at.capped = abs(at.y) > cap(p);
    if (any(at.capped)) {
      at.up = (at.capped & (at.y > 0)) | (~at.capped & at.up);
      at.y = min(cap(p), max(-cap(p), at.y));
      at.d = where(at.capped, Curve::inverse(p, fma(at.y, p.std, p.mean)), at.d);
    }
    V excess = clamp(negate_if(~at.up, d - at.d), 0, FormatOf<V>::max());
    at.excess = where(at.in_tail(), excess, 0);
    return at;
  }

  template <class V>
  [[gnu::noinline]] static Place<V> place_of_output(LayerPoint<V> p) {
    V y = min(cap(p), max(-cap(p), p.self));
    Place<V> at = within_reach(p, Curve::inverse(p, y * p.std + p.mean));
    at.capped = ~at.past_reach & (abs(p.self) > cap(p));
    at.up = (at.capped & (y > 0)) | (~at.capped & at.up);
    at.y = y;
    if (any(at.in_tail())) {
      at.y = where(at.past_reach, (Curve::value(p, at.d) - p.mean) / p.std, y);
      // width * (e^rise - 1), where e^rise alone may overflow
      Exp<V> e({max(V(0), negate_if(~at.up, p.self - at.y)) / height(p), 0});
      V w = width(p, at);
      V excess = where(e.small, w * e.fraction(), ldexp(fma(w, e.fraction(), w), e.n) - w);
      at.excess = where(at.in_tail(), excess, 0);
    }
    return at;
  }

  // The output's derivatives by the input and by lambda.
  template <class V>
  [[gnu::noinline]] static std::array<V, 2> slopes(LayerPoint<V> p, const Place<V>& at) {
    auto [by_d, by_lambda] = Curve::slopes(p, at.d);
    by_d = by_d / p.std;
    by_lambda = by_lambda / p.std;
    // The knot moves outwards by lever * rate. A capped one does so that its output stays.
    V lever = where(at.capped, 1 / by_d, min(V(FormatOf<V>::max()), at.reach.lever));
    V rate = where(at.capped, negate_if(at.up, by_lambda), at.reach.rate);
    V w = width(p, at), far = fma(at.excess, 0.5f, w * 0.5f);  // halved, so as not to overflow
    V widening = where(margin(p, at) > 0, V(0.25f), 0);
    V of_log = (widening - 1) * 0.5f * (lever / far) - widening * (lever / w);
    V outwards = chain(rate, fma(height(p), of_log, by_d * lever));
    return {where(at.in_tail(), height(p) * 0.5f / far, by_d),
            where(at.in_tail(), by_lambda + negate_if(~at.up, outwards), by_lambda)};
  }
};

// The four formulas, for two_paths.h. Those of the inverse give and take d, not x.

template <class Curve>
struct LayerForward {
  using L = Layer<Curve>;

  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast(LayerPoint<V> p, FastLog<V> base) {
    V d = p.self - p.offset;
    auto [f, norm] = Curve::fast_value(p, d, base);
    V y = (f[0] - p.mean) / p.std;
    return {{y}, L::unless_outside(p, d, y, norm)};
  }

  template <class V, int Results>
  MYOPS_INLINE static V review(LayerPoint<V> p, FastResults<V, Results> fast) {
    return L::review(p, p.self - p.offset, fast.squared_norm);
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 1> general(LayerPoint<V> p) {
    Place<V> at = L::place_of_input(p);
    if (!any(at.in_tail())) {
      return {at.y};
    }
    // A difference of logarithms, since excess / width may overflow.
    V w = L::width(p, at);
    auto far = log_of_base(BoxCoxPoint<V>{at.excess, 0, w, 0}), near = log<V>({w, 0});
    V rise = L::height(p) * ((far.hi - near.hi) + (far.lo - near.lo));
    return {where(at.in_tail(), at.y + negate_if(~at.up, rise), at.y)};
  }
};

template <class Curve>
struct LayerForwardPartials : LayerForward<Curve> {
  template <class V>
  MYOPS_INLINE static FastResults<V, 2> fast(LayerPoint<V> p, FastLog<V> base) {
    V d = p.self - p.offset, inverse = 1 / p.std;
    auto [slopes, norm] = Curve::fast_slopes(p, d, base);
    V y = (Curve::fast_value(p, d, base).values[0] - p.mean) * inverse;
    return {{slopes[0] / p.scale * inverse, slopes[1] * inverse},
            Layer<Curve>::unless_outside(p, d, y, norm)};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 2> general(LayerPoint<V> p) {
    return Layer<Curve>::slopes(p, Layer<Curve>::place_of_input(p));
  }
};

template <class Curve>
struct LayerInverse {
  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast(LayerPoint<V> p) {
    auto [d, norm] = Curve::fast_inverse(p, p.self * p.std + p.mean);
    return {d, Layer<Curve>::unless_outside(p, d[0], p.self, norm)};
  }

  template <class V, int Results>
  MYOPS_INLINE static V review(LayerPoint<V> p, FastResults<V, Results> fast) {
    return Layer<Curve>::review(p, fast.values[0], fast.squared_norm);
  }

  template <class V>
  MYOPS_INLINE static V at(const Place<V>& place) {
    return place.d + negate_if(~place.up, place.excess);
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 1> general(LayerPoint<V> p) {
    return {at(Layer<Curve>::place_of_output(p))};
  }
};

// d, and its derivatives by the implicit function theorem.
template <class Curve>
struct LayerInversePartials : LayerInverse<Curve> {
  template <class V>
  MYOPS_INLINE static FastResults<V, 3> fast(LayerPoint<V> p) {
    auto [d, norm] = LayerInverse<Curve>::fast(p);
    auto [slopes, slopes_norm] = Curve::fast_slopes(p, d[0], Layer<Curve>::base(p, d[0]));
    V inverse = p.scale / slopes[0];
    return {{d[0], p.std * inverse, -slopes[1] * inverse},
            with_sign_of(norm, abs(norm) + abs(slopes_norm))};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 3> general(LayerPoint<V> p) {
    Place<V> at = Layer<Curve>::place_of_output(p);
    auto [by_d, by_lambda] = Layer<Curve>::slopes(p, at);
    auto flat = Curve::is_at_floor(p, at.d) | (abs(at.d) == FormatOf<V>::kInf);
    return {LayerInverse<Curve>::at(at), where(flat, V(0), 1 / by_d),
            where(flat, V(0), -by_lambda / by_d)};
  }
};

}  // namespace myops
