// _window_states: a layer's fit for each window of a batch. A thread takes one window at a time
// through all its passes, so the window stays in the cache, and no other affects its result.
#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/isinf.h>
#include <torch/csrc/stable/ops.h>

#include <atomic>

#include "column.h"
#include "cpu/launch/memory.h"
#include "ops/support/curve.h"

namespace myops {
namespace windows_file {

const KernelRef kWindowKernel("window_moments");

// A program that was exported with 0.3.0 or earlier passes no rules, and must keep its outputs.
enum class Rules { OfEarlierReleases = 0, Current = 1 };

// The windows of a tensor of T, numbered in the order of its other dimensions.
template <class T>
class Windows {
 public:
  Windows(const Tensor& x, int64_t dim)
      : data_(x.const_data_ptr<T>()),
        sizes_(x.sizes()),
        strides_(x.strides()),
        dim_(dim),
        values_((sizes_[dim] + kPadding - 1) / kPadding * kPadding, NAN) {}

  // Copies a window into the buffer, and returns its range. A NaN fails both comparisons.
  fit::Interval read(int64_t window) {
    const T* first = data_;
    for (int64_t i = std::ssize(sizes_) - 1; i >= 0; --i) {
      if (i != dim_) {
        first += window % sizes_[i] * strides_[i];
        window /= sizes_[i];
      }
    }
    fit::Interval range = {INFINITY, -INFINITY};
    for (int64_t i = 0; i < sizes_[dim_]; ++i) {
      const double value = values_[i] = first[i * strides_[dim_]];
      range = {std::min(range.low, value), std::max(range.high, value)};
    }
    return range;
  }

  // Fits the window that is in the buffer.
  fit::Result fit(const fit::Options& options, const fit::Facts& facts) const {
    fit::ColumnFit column(options, facts);
    while (!column.is_done()) {
      fit::Means sums;
      const fit::WindowPass pass = {values_.data(), std::ssize(values_), column.probe(), &sums};
      kWindowKernel.get()({.operands = {}, .parameters = &pass});
      column.advance(sums.over_count());
    }
    return column.result();
  }

 private:
  static constexpr int64_t kPadding = fit::WindowPass::kPadding;

  const T* data_;
  at::IntArrayRef sizes_, strides_;
  int64_t dim_;
  std::vector<double> values_;
};

// Writes each window's state into `entries`, which is [kEntryCount, count]. Returns whether all
// could be fitted, since an exception would lose its type on the way out of a thread.
template <class T, class Entry>
bool fit_windows(const Tensor& x, int64_t dim, const fit::Options& options,
                 const fit::Facts& shared, Entry* entries, int64_t count) {
  std::atomic<bool> has_failed = false;
  const int64_t grain = 8192 / (x.size(dim) + 256) + 1;  // The search costs as much as 256 values.
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    Windows<T> windows(x, dim);
    fit::Facts facts = shared;
    for (int64_t window = begin; window < end; ++window) {
      const auto [low, high] = windows.read(window);
      if (low == -INFINITY || high == INFINITY) {
        has_failed = true;
        return;
      }
      facts.low = low;
      facts.high = high;
      const fit::Result result = windows.fit(options, facts);
      if (result.is_out_of_range) {
        has_failed = true;
        return;
      }
      const auto state = std::bit_cast<std::array<double, kEntryCount>>(State<double>(result));
      for (int entry = 0; entry < kEntryCount; ++entry) {
        entries[entry * count + window] = state[entry];
      }
    }
  });
  return !has_failed;
}

[[noreturn]] void explain_failure(const Tensor& x, ScalarType dtype) {
  const Tensor infinities = at::isinf(x).nonzero().contiguous();
  TORCH_CHECK_VALUE(infinities.numel() == 0, "fit_windows: x",
                    at::IntArrayRef(infinities.const_data_ptr<int64_t>(), x.dim()),
                    " is an infinity; use NaN for a missing value");
  TORCH_CHECK_VALUE(false, "fit_windows: a window is out of range for ", name_of(dtype),
                    "; use a wider dtype or other bounds");
}

// Returns the entries of the states, stacked. It copies the windows from any other device.
Tensor window_states(const Tensor& self, int64_t dim, int64_t kind, double low, double high,
                     bool nonnegative, int64_t rules) {
  check_real("fit_windows", "x", self);
  TORCH_CHECK(kind == 0 || kind == 1, "fit_windows: kind must be 0 or 1");
  dim = at::maybe_wrap_dim(dim, self.dim());
  TORCH_CHECK(self.dim() > 0, "fit_windows: x must have a dimension");
  const bool is_double = self.scalar_type() == at::kDouble, is_box_cox = Kind(kind) == Kind::BoxCox;
  const fit::Precision precision = fit::precision_for(is_double);
  const fit::Options options = {
      .kind = Kind(kind),
      .chooses_shift = is_box_cox,
      .standardize = true,
      .limit = fit::Limit::KeepAmounts,
      .tails = Rules(rules) == Rules::Current ? Tails::Tangent : Tails::Logarithmic,
      .nonnegative = nonnegative,
      .is_double = is_double,
      .scipy_bounds_dtype = is_box_cox ? std::nullopt : std::optional(fit::kPrecisionOf<double>),
      .retreat =
          Rules(rules) == Rules::Current ? fit::Retreat::Nearest : fit::Retreat::ToSafeFlatness,
  };
  const double noise = self.is_floating_point() ? precision.epsilon : 0;
  const fit::Facts shared = {0, 0, /*shift=*/0, {low, high}, noise, precision};

  at::DimVector shape(self.sizes());
  shape[dim] = 1;
  shape.insert(shape.begin(), kEntryCount);
  const Tensor states = at::detail::empty_cpu(shape, is_double ? at::kDouble : at::kFloat);
  const bool is_float32 = self.scalar_type() == at::kFloat;
  const Tensor x = is_float32 ? self.cpu() : self.cpu().to(at::kDouble);
  check_storage(x);
  const bool has_succeeded = AT_DISPATCH_FLOATING_TYPES(states.scalar_type(), "fit_windows", [&] {
    const auto fit_all = is_float32 ? fit_windows<float, scalar_t> : fit_windows<double, scalar_t>;
    return fit_all(x, dim, options, shared, states.data_ptr<scalar_t>(),
                   states.numel() / kEntryCount);
  });
  if (!has_succeeded) {
    explain_failure(x, states.scalar_type());
  }
  return states.to(self.device());
}

}  // namespace windows_file

void define_windows(torch::Library& m) {
  // Exported programs hold this operator. No gradient flows through it.
  define(m,
         "_window_states(Tensor self, int dim, int kind, float low, float high, bool nonnegative, "
         "int rules=0) -> Tensor",
         {at::Tag::cudagraph_unsafe});
  m.impl("_window_states", c10::DispatchKey::CompositeExplicitAutograd,
         TORCH_FN(windows_file::window_states));
  m.impl("_window_states", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace myops
