// Finds each element's constants in a layer's table.
#pragma once

#include "cpu/loops/vectors.h"
#include "power/layer/table.h"

namespace myops {

// Adjacent columns of a table, from which a vector of elements reads its constants.
template <class V>
struct Columns {
  const char* first;
  int64_t pitch;

  MYOPS_INLINE V operator[](int row) const { return V::load_cached(first + row * pitch, 0); }

  MYOPS_INLINE auto first_of(int row) const {
    return *reinterpret_cast<const typename V::Scalar*>(first + row * pitch);
  }

  MYOPS_INLINE Columns from(int64_t column) const {
    return {first + column * sizeof(typename V::Scalar), pitch};
  }
};

// Gives each run of elements a table with one column for each element. That is a part of the
// layer's own table if the run's features are consecutive, and otherwise a copy.
template <class V>
class RunColumns {
 public:
  RunColumns(const Loop& loop, const Operand& features, int rows)
      : table_(parameters_of<LayerParameters>(loop).table), rows_(rows) {
    const int64_t* strides = features.strides;
    const bool rows_are_alike = std::count(strides + 1, strides + loop.ndim, 0) == loop.ndim - 1;
    const bool rows_are_whole = loop.ndim == 1 || loop.sizes[0] == table_.features;
    is_in_order_ =
        table_.features == 1 || (strides[0] == sizeof(int32_t) && rows_are_alike && rows_are_whole);
  }

  Columns<V> of(const int32_t* features, int64_t count) {
    if (is_in_order_ || are_consecutive(features, count)) {
      return Columns<V>{table_.data, table_.pitch}.from(features[0]);
    }
    if (count > copied_count_ || !std::equal(features, features + count, copied_features_)) {
      copy_columns(features, count);
    }
    return {reinterpret_cast<const char*>(copies_), sizeof(copies_[0])};
  }

 private:
  using T = typename V::Scalar;
  using Register = Vec<T, 1>;

  // The loop pads its last vector with this feature.
  static constexpr uint32_t kPadding = -1;

  // The least of one register's features that is at least `bound`, or else kPadding.
  MYOPS_INLINE static uint32_t least_from(uint32_t bound, const int32_t* features) {
    uint32_t least = kPadding;
    for (int lane = 0; lane < Register::kSize; ++lane) {
      const uint32_t feature = features[lane];
      least = std::min(least, feature < bound ? kPadding : feature);
    }
    return least;
  }

  static bool are_consecutive(const int32_t* features, int64_t count) {
    return features[count - 1] - features[0] == count - 1 &&
           std::adjacent_find(features, features + count, std::greater_equal()) == features + count;
  }

  // The features of one register lie close together in the usual layouts. So its constants come
  // from a shuffle of adjacent columns, and rarely from more than two.
  [[gnu::noinline]] void copy_columns(const int32_t* features, int64_t count) {
    using Mask = typename Register::Mask;
    using Adjacent = T[Register::kTableSize];
    const int64_t rows = rows_, pitch = table_.pitch;
    for (int64_t i = 0; i < count; i += Register::kSize) {
      Mask lanes = Mask::by_lane([&](int lane) { return features[i + lane]; });
      const uint32_t least = least_from(0, features + i);
      for (uint32_t first = least; first != kPadding;
           first = least_from(first + Register::kTableSize, features + i)) {
        const char* source = table_.data + first * sizeof(T);
        Mask index = lanes - first, is_done = index < 0;
        const bool keeps_some = first != least;
        for (int row = 0; row < rows; ++row) {
          char* target = reinterpret_cast<char*>(copies_[row]);
          const auto& adjacent = *reinterpret_cast<const Adjacent*>(source + row * pitch);
          Register constants = Register::lookup(adjacent, index.bits());
          if (keeps_some) {
            constants = where(is_done, Register::load_cached(target, i), constants);
          }
          constants.store_cached(target, i);
        }
      }
    }
    std::copy_n(features, count, copied_features_);
    copied_count_ = count;
  }

  const LayerTable& table_;
  int rows_;
  // Whether the elements go through all the features in turn, as the table's own columns do.
  bool is_in_order_;
  int64_t copied_count_ = 0;
  int32_t copied_features_[kLayerRun];
  alignas(64) T copies_[row::kCount][kLayerRun + 64 / sizeof(T)];
};

}  // namespace myops
