#include "overlap.h"

#include <algorithm>

namespace myops {
namespace {

struct Span {
  uintptr_t begin, end;
  bool written;
};

Span span_of(const at::Tensor& tensor, bool written) {
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  }
  const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  return {begin, begin + (last + 1) * tensor.itemsize(), written};
}

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.const_data_ptr() == b.const_data_ptr() && a.dtype() == b.dtype() &&
         a.sizes() == b.sizes() && a.strides() == b.strides();
}

}  // namespace

bool may_overlap_itself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) {
    return false;
  }
  // Each stride must clear all that the smaller ones can reach.
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    int64_t reach = 0;
    for (int64_t other = 0; other < tensor.dim(); ++other) {
      if (other != dim && tensor.stride(other) <= tensor.stride(dim)) {
        reach += (tensor.size(other) - 1) * tensor.stride(other);
      }
    }
    if (tensor.size(dim) > 1 && tensor.stride(dim) <= reach) {
      return true;
    }
  }
  return false;
}

bool may_interfere(at::ArrayRef<Update> updates) {
  c10::SmallVector<Span, 4> spans;
  for (const auto& [target, sources] : updates) {
    if (target->numel() > 0) {
      spans.push_back(span_of(*target, /*written=*/true));
      for (const at::Tensor* source : sources) {
        if (source && !is_same_view(*source, *target)) {
          spans.push_back(span_of(*source, /*written=*/false));
        }
      }
    }
  }
  std::ranges::sort(spans, {}, &Span::begin);
  uintptr_t touched = 0, written = 0;
  for (const Span& span : spans) {
    if (span.begin < (span.written ? touched : written)) {
      return true;
    }
    touched = std::max(touched, span.end);
    written = span.written ? std::max(written, span.end) : written;
  }
  return false;
}

}  // namespace myops
