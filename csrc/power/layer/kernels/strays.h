// A stray is an element that the quick formula does not serve, such as one in a tail. The slow
// formula costs as much for one lane as for a whole vector, so strays are collected to fill one.
#pragma once

#include "columns.h"
#include "curve.h"

namespace myops {

template <Kind K, class V>
class Strays {
 public:
  using T = typename V::Scalar;
  using Curve = LayerCurve<K, V, Columns<V>>;

  // Corrects the outputs of one vector's strays: now if they are many, and otherwise in `write`.
  [[gnu::noinline]] void correct(Curve curve, const T* x, T* out) {
    V d = V::load_cached(reinterpret_cast<const char*>(x), 0) - curve.offset();
    uint64_t lanes = lane_bits(curve.is_unusual(d));
    if (std::popcount(lanes) > kMostWorthCopying) {
      char* outputs = reinterpret_cast<char*>(out);
      V y = where(curve.is_unusual(d), curve.unusual_output(d), V::load_cached(outputs, 0));
      return y.store_cached(outputs, 0);
    }
    if (count_ > V::kSize - kMostWorthCopying) {
      write();
    }
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      add(curve.table().from(lane), x[lane], out + lane);
    }
  }

  // Writes the outputs of the strays that have been collected.
  void write() {
    if (count_ > 0) {
      const Curve curve({reinterpret_cast<char*>(constants_), sizeof(V)});
      V y = curve.unusual_output(inputs_ - curve.offset());
      for (int i = 0; i < count_; ++i) {
        *outputs_[i] = y.lane(i);
      }
      count_ = 0;
    }
  }

 private:
  static constexpr int kRows = row::count_for(K), kMostWorthCopying = V::kSize / 8;

  void add(Columns<V> column, T x, T* out) {
    if (!is_filled_) {  // A lane that gets no stray must still hold a valid element.
      for (int row = 0; row < kRows; ++row) {
        constants_[row] = column.first_of(row);
      }
      inputs_ = x;
      is_filled_ = true;
    }
    const int lane = count_++;
    for (int row = 0; row < kRows; ++row) {
      constants_[row].lane(lane) = column.first_of(row);
    }
    inputs_.lane(lane) = x;
    outputs_[lane] = out;
  }

  V constants_[kRows], inputs_;
  T* outputs_[V::kSize];
  int count_ = 0;
  bool is_filled_ = false;
};

}  // namespace myops
