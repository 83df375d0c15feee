// Covers a dense row with the widest stores that fit it. The last store overlaps the one before
// it, so a narrow row needs no scalar tail.
#pragma once

#include "cpu/simd/isa.h"

namespace myops {

// Calls f<Bytes>(cover) once, where cover(put) calls put(offset) for each store of Bytes. A loop
// over rows inside f is thus compiled for each kind of row.
template <int Least, int Bytes = isa::kBytes, class F>
void with_stores(int64_t row_bytes, F f) {
  const int64_t last = row_bytes - Bytes;
  if constexpr (Bytes > Least) {
    if (last < 0) {
      return with_stores<Least, Bytes / 2>(row_bytes, f);
    }
  }
  if (last == 0) {
    f.template operator()<Bytes>([](auto put) { put(0); });
  } else if (last <= Bytes) {
    f.template operator()<Bytes>([last](auto put) {
      put(0);
      put(last);
    });
  } else {
    f.template operator()<Bytes>([last](auto put) {
      for (int64_t at = 0; at < last; at += Bytes) {
        put(at);
      }
      put(last);
    });
  }
}

}  // namespace myops
