#include "overlap.h"

#include <algorithm>

#include "cpu/launch/memory.h"

namespace myops {
namespace {

// The bytes from a tensor's first element to its last. They fall into runs of `run` bytes, which
// start `period` apart.
struct Span {
  uintptr_t begin, end;
  int64_t period, run;
  int64_t update;  // the one that writes it, or -1 if it is only read
};

Span span_of(const at::Tensor& tensor, int64_t update) {
  int64_t last = 0, period = 0, periods = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const int64_t steps = tensor.size(dim) - 1, stride = tensor.stride(dim) * tensor.itemsize();
    last += steps * stride;
    if (steps > 0 && stride > period) {
      period = stride;
      periods = steps;
    }
  }
  const auto begin = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  const int64_t bytes = last + tensor.itemsize();
  return {begin, begin + bytes, period, bytes - periods * period, update};
}

// As two blocks of columns of one matrix are. b must not begin before a.
bool are_interleaved(const Span& a, const Span& b) {
  if (a.period != b.period || a.period == 0) {
    return false;
  }
  const int64_t phase = (b.begin - a.begin) % a.period;
  return a.run <= phase && phase + b.run <= a.period;
}

}  // namespace

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.const_data_ptr() == b.const_data_ptr() && a.dtype() == b.dtype() &&
         a.sizes() == b.sizes() && a.strides() == b.strides() && a.is_conj() == b.is_conj() &&
         a.is_neg() == b.is_neg();
}

void make_writable(const at::Tensor& target) {
  check_storage(target);
  target.mutable_data_ptr();
}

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

c10::SmallVector<bool, 1> find_conflicts(at::ArrayRef<Update> updates) {
  c10::SmallVector<Span, 4> spans;
  for (int64_t i = 0; i < std::ssize(updates); ++i) {
    const auto& [target, sources] = updates[i];
    if (target->numel() > 0) {
      spans.push_back(span_of(*target, i));
      for (const at::Tensor* source : sources) {
        if (source && !is_same_view(*source, *target)) {
          spans.push_back(span_of(*source, -1));
        }
      }
    }
  }
  std::ranges::sort(spans, {}, &Span::begin);

  // A sweep through memory, which holds the spans that have begun and not yet ended.
  c10::SmallVector<bool, 1> conflicts(updates.size(), false);
  c10::SmallVector<Span, 4> written, read;
  const auto meet = [&](auto& open, const Span& span) {
    const auto has_ended = [&](const Span& s) { return s.end <= span.begin; };
    open.erase(std::remove_if(open.begin(), open.end(), has_ended), open.end());
    for (const Span& earlier : open) {
      for (const int64_t update : {earlier.update, span.update}) {
        if (update >= 0 && !are_interleaved(earlier, span)) {
          conflicts[update] = true;
        }
      }
    }
  };
  for (const Span& span : spans) {
    meet(written, span);
    if (span.update >= 0) {
      meet(read, span);
    }
    (span.update >= 0 ? written : read).push_back(span);
  }
  return conflicts;
}

}  // namespace myops
