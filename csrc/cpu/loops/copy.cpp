#include "copy.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/simd/isa.h"

namespace myops {
namespace {

// The two innermost dimensions of a copy. A step is the distance in bytes from one element of a row
// to the next, and a pitch is the distance from one row to the next.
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
    // The loop keeps two dimensions apart if any of its operands needs that. These two may not, and
    // one long row is copied much faster than many short ones.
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

enum class SourceRow { Dense, OneValue };

// Writes dense rows with the widest stores that fit in them, of at most Bytes. The last store of a
// row may overlap the one before it, so no width needs a scalar loop.
template <class T, SourceRow Source, int Bytes = sizeof(T) == 16 ? 16 : isa::kBytes>
void write_rows(const Plane p) {
  const int64_t last = p.width * sizeof(T) - Bytes;
  if constexpr (Bytes > sizeof(T)) {
    if (last < 0) {
      return write_rows<T, Source, Bytes / 2>(p);
    }
  }
#pragma GCC unroll 4
  for (int64_t row = 0; row < p.rows; ++row) {
    const char* source = p.source + row * p.source_pitch;
    char* target = p.target + row * p.target_pitch;
    auto value = repeated<T, Bytes>(source);
    const auto store = [&](int64_t at) {
      write(target + at, Source == SourceRow::Dense ? read<decltype(value)>(source + at) : value);
    };
    for (int64_t at = 0; at < last; at += Bytes) {
      store(at);
    }
    store(last);
  }
}

template <class T>
void copy_elements(const Plane& p) {
  const int64_t width = p.width;
  for (int64_t row = 0; row < p.rows; ++row) {
    const char* __restrict source = p.source + row * p.source_pitch;
    char* __restrict target = p.target + row * p.target_pitch;
    const auto copy_row = [=](int64_t source_step, int64_t target_step) MYOPS_INLINE_LAMBDA {
#pragma GCC unroll 4
      for (int64_t i = 0; i < width; ++i) {
        write(target + i * target_step, read<T>(source + i * source_step));
      }
    };
    // Reading every second element is common: it takes half of each pair, or one part of complex
    // numbers. When the steps are constants, the compiler vectorizes the loop.
    constexpr int64_t kSize = sizeof(T), kEnoughForVectors = 16;
    if (p.source_step == 2 * kSize && p.target_step == kSize && width >= kEnoughForVectors) {
      copy_row(2 * kSize, kSize);
    } else {
      copy_row(p.source_step, p.target_step);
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
  const bool is_target_dense = p.target_step == sizeof(T);
  if (is_target_dense && p.source_step == sizeof(T)) {
    write_rows<T, SourceRow::Dense>(p);
  } else if (is_target_dense && p.source_step == 0) {
    write_rows<T, SourceRow::OneValue>(p);
  } else if (p.rows > 1 && p.source_step > p.source_pitch) {
    copy_tiles<T>(p);
  } else {
    copy_elements<T>(p);
  }
}

// Repeats the first `period` bytes of `data` until it holds `total` bytes. The pattern is first
// doubled until it fills several whole cache lines, so that its copies take wide, aligned stores.
// The doubling also ends before the pattern outgrows the L1 cache.
void repeat(char* data, int64_t period, int64_t total) {
  constexpr int64_t kLongEnough = 512, kLongest = 8192;
  const auto is_good = [](int64_t bytes) {
    return bytes >= kLongest || (bytes >= kLongEnough && bytes % isa::kCacheLine == 0);
  };
  for (; period < total && !is_good(period); period *= 2) {
    std::memcpy(data + period, data, std::min(period, total - period));
  }
  if (period < total) {
    const int64_t copies = total / period - 1, rest = total % period;
    const int64_t sizes[] = {period, copies}, dense[] = {1, period}, fixed[] = {1, 0};
    write_rows<uint8_t, SourceRow::Dense>(Plane({data + period, dense}, {data, fixed}, {2, sizes}));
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

// Calls f(target, source, box) at each index of the outermost dimension, with the rest of the box.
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
    // Every index of the outermost dimension gets the same bytes.
    copy_as<T>(target, source, {outer, box.sizes});
    repeat(target.data, target.strides[outer], target.strides[outer] * box.sizes[outer]);
  } else if (box.ndim > 2) {
    for_each_slice(target, source, box, copy_as<T>);
  } else {
    copy_plane<T>(Plane(target, source, box));
  }
}

// Four running sums let the additions overlap. Their order is fixed, so the result is reproducible.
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

uint32_t* write_indices(uint32_t* target, const Operand& operand, const char* first, Box box) {
  if (const int outer = box.ndim - 1; outer > 0) {
    for (int64_t i = 0; i < box.sizes[outer]; ++i) {
      const char* slice = first + i * operand.strides[outer];
      target = write_indices(target, operand, slice, {outer, box.sizes});
    }
    return target;
  }
  const int shift = std::countr_zero(operand.itemsize);  // This divides by the element's size.
  const uint64_t start = (first - operand.origin) >> shift, step = operand.strides[0] >> shift;
  const uint32_t count = box.sizes[0];
  if (start + count * step <= UINT32_MAX) {
    // The compiler vectorizes this loop, and not the 64-bit one below.
    for (uint32_t i = 0, index = start; i < count; ++i, index += uint32_t(step)) {
      target[i] = index;
    }
  } else {
    // The high bits are mixed into the low ones, so that the list does not repeat after 2^32
    // elements. The factor is 2^32 over the golden ratio, whose multiples spread evenly.
    constexpr uint32_t kMix = 0x9e3779b9;
    for (uint64_t i = 0, index = start; i < count; ++i, index += step) {
      target[i] = index + (index >> 32) * kMix;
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
