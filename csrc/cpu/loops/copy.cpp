#include "copy.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/simd/isa.h"
#include "stores.h"

namespace myops {
namespace {

// The two innermost dimensions of a box.
struct Plane {
  char* target;
  const char* source;
  int64_t width, rows;
  int64_t target_step, target_pitch, source_step, source_pitch;

  Plane(View to, View from, Box box)
      : target(to.data),
        source(from.data),
        width(box.sizes[0]),
        rows(box.ndim > 1 ? box.sizes[1] : 1),
        target_step(to.strides[0]),
        target_pitch(box.ndim > 1 ? to.strides[1] : 0),
        source_step(from.strides[0]),
        source_pitch(box.ndim > 1 ? from.strides[1] : 0) {
    // The loop keeps two dimensions apart if any one operand needs that.
    if (target_pitch == width * target_step && source_pitch == width * source_step) {
      width *= std::exchange(rows, 1);
    }
  }
};

template <class T>
T read(const char* source) {
  T value;
  std::memcpy(&value, source, sizeof(T));
  return value;
}

template <class T>
void write(char* target, T value) {
  std::memcpy(target, &value, sizeof(T));
}

using Bytes16 = isa::Register<uint64_t, 16>;

// The element at `source`, repeated to fill Bytes.
template <class T, int Bytes>
auto repeated(const char* source) {
  if constexpr (Bytes == sizeof(T)) {
    return read<T>(source);
  } else {
    return read<T>(source) + isa::Register<T, Bytes>{};
  }
}

// Writes dense rows from dense or constant ones.
template <class T, bool Constant>
void write_rows(const Plane& p) {
  const auto for_rows = [&]<int Bytes>(auto cover) MYOPS_INLINE_LAMBDA {
    // Local copies, which the stores cannot alias.
    const int64_t source_pitch = p.source_pitch, target_pitch = p.target_pitch;
    const char* source = p.source;
    char* target = p.target;
#pragma GCC unroll 4
    for (int64_t rows = p.rows; rows > 0; --rows, source += source_pitch, target += target_pitch) {
      auto value = repeated<T, Bytes>(source);
      cover([=](int64_t at) {
        isa::prefetch_ahead<Bytes>(target + at);
        write(target + at, Constant ? value : read<decltype(value)>(source + at));
      });
    }
  };
  with_stores<sizeof(T), sizeof(T) == 16 ? 16 : isa::kBytes>(p.width * sizeof(T), for_rows);
}

// Spreads a dense column of 32-bit elements over narrow, adjacent rows. Shuffles fill whole
// registers, where write_rows would need a store or two for each row. Returns the rows left over.
Plane spread_column(Plane p) {
  constexpr int kWideRow = 8;  // from here on, plain stores are as fast
  constexpr int kLanes = isa::kBytes / sizeof(float), kRows = isa::kTableSize, kFractionBits = 16;
  if (kLanes < kRows || p.rows < kRows || p.width >= kWideRow || p.source_pitch != p.target_step ||
      p.target_pitch != p.width * p.target_step) {
    return p;
  }
  // Each lane's row in fixed point. Rounding the step up is exact for rows this narrow.
  const uint32_t step = ((1 << kFractionBits) + p.width - 1) / p.width;
  isa::U32 first;
  for (int lane = 0; lane < kLanes; ++lane) {
    first[lane] = lane * step;
  }
  for (; p.rows >= kRows; p.rows -= kRows, p.source += kRows * sizeof(float)) {
    const auto& table = *reinterpret_cast<const float (*)[kRows]>(p.source);
    isa::U32 row = first;
    for (int64_t i = 0; i < p.width; ++i, row += kLanes * step, p.target += isa::kBytes) {
      isa::prefetch_ahead<isa::kBytes>(p.target);
      write(p.target, isa::lookup(table, row >> kFractionBits));
    }
  }
  return p;
}

template <class T>
void copy_elements(const Plane& p) {
  const int64_t width = p.width, from = p.source_step, to = p.target_step;
  for (int64_t row = 0; row < p.rows; ++row) {
    const char* __restrict source = p.source + row * p.source_pitch;
    char* __restrict target = p.target + row * p.target_pitch;
    const auto copy_row = [=](auto source_step, auto target_step) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < width; ++i) {
        write(target + i * target_step, read<T>(source + i * source_step));
      }
    };
    // With constant steps the compiler gathers whole registers. Every second element is the common
    // case: half of a pair, or one part of a complex number.
    constexpr std::integral_constant<int64_t, sizeof(T)> dense;
    constexpr std::integral_constant<int64_t, 2 * sizeof(T)> alternate;
    if (to != dense) {
      copy_row(from, to);
    } else if (from == alternate && width >= 16) {
      copy_row(alternate, dense);
    } else {
      copy_row(from, dense);
    }
  }
}

// A transposition goes in square tiles, so that each cache line is fetched once.
template <class T>
void copy_tiles(const Plane& p) {
  constexpr int64_t kSide = 16;
  for (int64_t row = 0; row < p.rows; row += kSide) {
    for (int64_t i = 0; i < p.width; i += kSide) {
      Plane tile = p;
      tile.source += row * p.source_pitch + i * p.source_step;
      tile.target += row * p.target_pitch + i * p.target_step;
      tile.rows = std::min(kSide, p.rows - row);
      tile.width = std::min(kSide, p.width - i);
      copy_elements<T>(tile);
    }
  }
}

template <class T>
void copy_plane(const Plane& p) {
  const bool dense = p.target_step == sizeof(T);
  if (dense && p.source_step == sizeof(T)) {
    constexpr int64_t kLong = 1 << 16;  // where the C library's tuning for the cache pays
    if (p.rows == 1 && p.width > kLong) {
      std::memcpy(p.target, p.source, p.width * sizeof(T));
    } else {
      write_rows<T, false>(p);
    }
  } else if (dense && p.source_step == 0) {
    write_rows<T, true>(sizeof(T) == sizeof(float) ? spread_column(p) : p);
  } else if (p.rows > 1 && p.source_step > p.source_pitch) {
    copy_tiles<T>(p);
  } else {
    copy_elements<T>(p);
  }
}

// Fills [period, total) with the bytes before it. The period is first doubled to whole cache lines,
// as far as it stays in L1.
void repeat(char* data, int64_t period, int64_t total) {
  constexpr int64_t kEnough = 512, kMost = 8192;
  for (; period < total && period < (period % isa::kCacheLine ? kMost : kEnough); period *= 2) {
    std::memcpy(data + period, data, std::min(period, total - period));
  }
  if (const int64_t rows = total / period - 1, rest = total % period; rows >= 0) {
    const int64_t sizes[] = {period, rows}, dense[] = {1, period}, fixed[] = {1, 0};
    write_rows<uint8_t, false>(Plane({data + period, dense}, {data, fixed}, {2, sizes}));
    std::memcpy(data + total - rest, data, rest);
  }
}

bool is_dense(View view, Box box, int64_t itemsize) {
  for (int dim = 0; dim < box.ndim; itemsize *= box.sizes[dim++]) {
    if (view.strides[dim] != itemsize) {
      return false;
    }
  }
  return true;
}

// Calls f on each box of one dimension less.
template <class F>
void for_each_slice(View target, View source, Box box, F f) {
  const int outer = box.ndim - 1;
  for (int64_t i = 0; i < box.sizes[outer]; ++i) {
    f(View{target.data + i * target.strides[outer], target.strides},
      View{source.data + i * source.strides[outer], source.strides}, Box{outer, box.sizes});
  }
}

template <class T>
void copy_as(View target, View source, Box box) {
  const int outer = box.ndim - 1;
  if (outer > 0 && source.strides[outer] == 0 && is_dense(target, box, sizeof(T))) {
    copy_as<T>(target, source, {outer, box.sizes});
    repeat(target.data, target.strides[outer], target.strides[outer] * box.sizes[outer]);
  } else if (box.ndim > 2) {
    for_each_slice(target, source, box, copy_as<T>);
  } else {
    copy_plane<T>(Plane(target, source, box));
  }
}

double sum(const double* values, int64_t count) {
  using Pair = isa::Register<double, 16>;
  Pair a = {}, b = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    a += Pair{values[i], values[i + 1]};
    b += Pair{values[i + 2], values[i + 3]};
  }
  double total = (a + b)[0] + (a + b)[1];
  for (; i < count; ++i) {
    total += values[i];
  }
  return total;
}

}  // namespace

void copy(View target, View source, Box box, int itemsize) {
  switch (itemsize) {
    case 1:
      return copy_as<uint8_t>(target, source, box);
    case 2:
      return copy_as<uint16_t>(target, source, box);
    case 4:
      return copy_as<uint32_t>(target, source, box);
    case 8:
      return copy_as<uint64_t>(target, source, box);
    default:
      return copy_as<Bytes16>(target, source, box);
  }
}

uint32_t* write_indices(uint32_t* target, View source, Box box) {
  if (box.ndim > 1) {
    for_each_slice(source, source, box, [&](View slice, View, Box inner) {
      target = write_indices(target, slice, inner);
    });
    return target;
  }
  constexpr uint32_t kFold =
      0x9e3779b9;  // 2^32 over the golden ratio, whose multiples spread evenly
  const uint64_t first = uintptr_t(source.data) - kIndexOrigin, step = source.strides[0];
  const int count = box.sizes[0];
  if (first + count * step <= UINT32_MAX) {  // this loop is vectorized
    for (uint32_t i = 0, index = first; i < uint32_t(count); ++i, index += uint32_t(step)) {
      target[i] = index;
    }
  } else {
    for (uint64_t i = 0, index = first; i < uint64_t(count); ++i, index += step) {
      target[i] = index + (index >> 32) * kFold;
    }
  }
  return target + count;
}

void accumulate(View target, View source, Box box) {
  if (box.ndim > 2) {
    return for_each_slice(target, source, box, accumulate);
  }
  const Plane p(target, source, box);
  const int64_t step = p.target_step / sizeof(double);
  for (int64_t row = 0; row < p.rows; ++row) {
    const auto* values = reinterpret_cast<const double*>(p.source + row * p.source_pitch);
    auto* sums = reinterpret_cast<double*>(p.target + row * p.target_pitch);
    if (step == 0) {
      *sums += sum(values, p.width);
    } else {
      for (int64_t i = 0; i < p.width; ++i) {
        sums[i * step] += values[i];
      }
    }
  }
}

}  // namespace myops
