// lerp does so little arithmetic that a pass through a buffer can double its time. So it reads
// dense rows where they lie, and converts the usual 16-bit operands in registers.
#include "math/lerp.h"

#include "cpu/loops/copy.h"
#include "cpu/loops/vectors.h"

namespace myops {
namespace {

enum { kSelf, kEnd, kWeight, kOut, kOperands };

// Computes in T. The operands are read as Self, End and Weight, and the result is written as Self.
template <class T, class Self = T, class End = T, class Weight = T>
class RealLerp {
 public:
  static void run(const Loop& loop) {
    const int64_t width = loop.sizes[0];
    const Operand& weight = loop.operands[kWeight];
    const bool has_dense_rows = width >= kLanes && has_rows_of<Self>(loop.operands[kSelf]) &&
                                has_rows_of<End>(loop.operands[kEnd]) &&
                                has_rows_of<Self>(loop.operands[kOut]);
    if (has_dense_rows && weight.strides[0] == 0) {
      for_each_row<kOperands>(loop, [width, dtype = weight.dtype](Row<kOperands> row) {
        lerp_row(row, width, OneWeight{read_number(row[kWeight], dtype)});
      });
    } else if (has_dense_rows && has_rows_of<Weight>(weight)) {
      for_each_row<kOperands>(
          loop, [width](Row<kOperands> row) { lerp_row(row, width, ManyWeights{row[kWeight]}); });
    } else {
      const Dtypes dtypes = {kDtype<Self>, kDtype<End>, kDtype<Weight>, kDtype<Self>};
      for_each_block(loop, dtypes, kLanes, [](const Pointers& at, int64_t count) {
        lerp_row({at[kSelf], at[kEnd], at[kWeight], at[kOut]}, count, ManyWeights{at[kWeight]});
      });
    }
  }

 private:
  static constexpr int kLanes = Vec<T, 1>::kSize;

  // A weight that the whole row shares. What the formula derives from it is computed only once.
  struct OneWeight {
    T value;

    template <class V>
    MYOPS_INLINE V load(int64_t) const {
      return value;
    }
  };

  struct ManyWeights {
    const char* array;

    template <class V>
    MYOPS_INLINE V load(int64_t index) const {
      return V::template load_cached<Weight>(array, index);
    }
  };

  template <class S>
  static bool has_rows_of(const Operand& operand) {
    return operand.dtype == kDtype<S> && operand.strides[0] == sizeof(S);
  }

  MYOPS_INLINE static T read_number(const char* data, ScalarType dtype) {
    if (dtype == kDtype<Weight>) {
      return *reinterpret_cast<const Weight*>(data);
    }
    if (dtype == ScalarType::Double) {  // A Python number has this dtype.
      return *reinterpret_cast<const double*>(data);
    }
    T value;
    convert(reinterpret_cast<char*>(&value), kDtype<T>, data, dtype, 1);
    return value;
  }

  template <int Registers, class Weights>
  MYOPS_INLINE static auto lerp_at(Row<kOperands> row, int64_t index, Weights weights) {
    using V = Vec<T, Registers>;
    return real_lerp(V::template load_cached<Self>(row[kSelf], index),
                     V::template load_cached<End>(row[kEnd], index),
                     weights.template load<V>(index));
  }

  // The row must fill at least one register. Its last register may overlap the one before it, so no
  // width needs a scalar loop. That register is computed first, because the output may be `self`.
  template <class Weights>
  MYOPS_INLINE static void lerp_row(Row<kOperands> row, int64_t width, Weights weights) {
    const int64_t last = width - kLanes;
    auto tail = lerp_at<1>(row, last, weights);
    int64_t index = 0;
    for (; index + kLanes < last; index += 2 * kLanes) {
      lerp_at<2>(row, index, weights).template store_cached<Self>(row[kOut], index);
    }
    if (index < last) {
      lerp_at<1>(row, index, weights).template store_cached<Self>(row[kOut], index);
    }
    tail.template store_cached<Self>(row[kOut], last);
  }
};

template <class Short>
void lerp_to_short_end(const Loop& loop) {
  const auto is_short = [&](int k) { return loop.operands[k].dtype == kDtype<Short>; };
  if (!is_short(kSelf) || !is_short(kOut)) {
    RealLerp<float, float, Short>::run(loop);
  } else if (is_short(kWeight)) {
    RealLerp<float, Short, Short, Short>::run(loop);
  } else {
    RealLerp<float, Short, Short>::run(loop);
  }
}

// Each complex number takes two lanes of T.
template <class T>
void lerp_complex(const Loop& loop) {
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
  if (loop.compute == ScalarType::ComplexDouble) {
    lerp_complex<double>(loop);
  } else if (loop.compute == ScalarType::ComplexFloat) {
    lerp_complex<float>(loop);
  } else if (loop.compute == ScalarType::Double) {
    RealLerp<double>::run(loop);
  } else if (end == ScalarType::BFloat16) {
    lerp_to_short_end<BFloat16>(loop);
  } else if (end == ScalarType::Half) {
    lerp_to_short_end<Half>(loop);
  } else {
    RealLerp<float>::run(loop);
  }
}

}  // namespace myops
