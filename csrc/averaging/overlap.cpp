#include "overlap.h"

#include <algorithm>
#include <optional>

#include "cpu/launch/memory.h"

namespace myops {
namespace overlap_file {

// The bytes [begin, end) from a tensor's first element to its last.
struct Span {
  uintptr_t begin, end;
  std::optional<size_t> writer;  // the update that writes these bytes, if any does
};

Span span_of(const at::Tensor& tensor, std::optional<size_t> writer) {
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  }
  const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  return {begin, begin + (last + 1) * tensor.itemsize(), writer};
}

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.const_data_ptr() == b.const_data_ptr() && a.dtype() == b.dtype() &&
         a.sizes() == b.sizes() && a.strides() == b.strides() && a.is_conj() == b.is_conj() &&
         a.is_neg() == b.is_neg();
}

}  // namespace overlap_file

void make_writable(const at::Tensor& target) {
  check_storage(target);
  target.mutable_data_ptr();
}

bool may_overlap_itself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) {
    return false;
  }
  // No two indices meet if each stride is larger than the farthest offset that the dimensions with
  // smaller strides can reach together.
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

c10::SmallVector<bool, 1> find_conflicts(at::ArrayRef<Update> updates) {
  using namespace overlap_file;
  c10::SmallVector<Span, 4> spans;
  for (size_t i = 0; i < updates.size(); ++i) {
    const auto& [target, sources] = updates[i];
    if (target->numel() > 0) {
      spans.push_back(span_of(*target, i));
      for (const at::Tensor* source : sources) {
        if (source && !is_same_view(*source, *target)) {
          spans.push_back(span_of(*source, std::nullopt));
        }
      }
    }
  }
  std::ranges::sort(spans, {}, &Span::begin);

  c10::SmallVector<bool, 1> conflicts(updates.size(), false);
  uintptr_t reached = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    const Span& span = spans[i];
    const bool meets_earlier = span.begin < reached;
    const bool meets_later = i + 1 < spans.size() && spans[i + 1].begin < span.end;
    if (span.writer && (meets_earlier || meets_later)) {
      conflicts[*span.writer] = true;
    }
    reached = std::max(reached, span.end);
  }
  return conflicts;
}

}  // namespace myops
