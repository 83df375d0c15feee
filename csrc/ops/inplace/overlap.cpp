#include "overlap.h"

#include <algorithm>
#include <optional>
#include <span>

#include "cpu/launch/memory.h"

namespace myops {
namespace overlap_file {

// The bytes [begin, end) from a tensor's first element to its last. Its elements lie in runs of
// `run` bytes that start `period` bytes apart. For a block of columns of a matrix, a run is the
// block's part of one row, and the period is the length of a whole row.
struct Span {
  uintptr_t begin, end;
  int64_t period, run;
  std::optional<size_t> writer;  // the update that writes these bytes, if any does
};

using Spans = c10::SmallVector<Span, 4>;

Span span_of(const at::Tensor& tensor, std::optional<size_t> writer) {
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
  return {begin, begin + bytes, period, bytes - periods * period, writer};
}

// Marks the writer of each span that meets another. The spans must be sorted by where they begin.
void mark_meetings(std::span<const Span> spans, std::span<bool> conflicts) {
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
}

// The columns of a matrix span nearly the same bytes, yet share none. Taking addresses modulo the
// common period folds all rows onto one, where spans meet only if they have a column in common.
Spans folded(std::span<const Span> spans, uintptr_t period) {
  Spans columns;
  for (Span span : spans) {
    span.begin %= period;
    span.end = span.begin + span.run;
    columns.push_back(span);
    if (span.end > period) {  // The run wraps around to the start of the next period.
      span.begin = 0;
      span.end -= period;
      columns.push_back(span);
    }
  }
  std::ranges::sort(columns, {}, &Span::begin);
  return columns;
}

// A cluster is a sorted list of spans that cover a stretch of memory with no gap between them.
void mark_cluster(std::span<const Span> cluster, std::span<bool> conflicts) {
  const int64_t period = cluster[0].period;
  const auto has_period = [&](const Span& span) { return span.period == period; };
  if (cluster.size() > 1 && period > 0 && std::ranges::all_of(cluster, has_period)) {
    mark_meetings(folded(cluster, period), conflicts);
  } else {
    mark_meetings(cluster, conflicts);
  }
}

}  // namespace overlap_file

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
  Spans spans;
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
  for (auto first = spans.begin(); first != spans.end();) {
    auto last = first + 1;
    for (uintptr_t reached = first->end; last != spans.end() && last->begin < reached; ++last) {
      reached = std::max(reached, last->end);
    }
    mark_cluster({first, last}, conflicts);
    first = last;
  }
  return conflicts;
}

}  // namespace myops
