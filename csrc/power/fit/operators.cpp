// The steps of a fit, which torch_ops/_power/fit/driver.py calls in turn. fit/column.h explains
// them. They are private, and no program that is traced or stored holds them.
#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>
#include <torch/csrc/stable/ops.h>

#include <span>

#include "column.h"
#include "ops/support/curve.h"

namespace myops {
namespace fit_file {

using fit::ColumnFit;
static_assert(std::is_trivially_copyable_v<ColumnFit>);

const KernelRef kMomentsKernel("moments");

// The rows of a tensor of probes, in the order of the kernel's operands.
constexpr int64_t kProbeRows = 5;

template <class Record>
constexpr int64_t kDoublesIn = sizeof(Record) / sizeof(double);

void check_doubles(const char* name, const Tensor& tensor, int64_t rows, int64_t columns) {
  TORCH_CHECK(
      tensor.scalar_type() == at::kDouble && tensor.sizes() == at::IntArrayRef({rows, columns}),
      "fit: ", name, " must be float64 of shape [", rows, ", ", columns, "]");
}

// A record of doubles, from one column of a tensor that has a row for each member.
template <class Record>
Record read_column(const at::TensorAccessor<double, 2>& table, int64_t column) {
  std::array<double, kDoublesIn<Record>> members;
  for (size_t row = 0; row < members.size(); ++row) {
    members[row] = table[row][column];
  }
  return std::bit_cast<Record>(members);
}

template <size_t Rows>
void write_column(at::TensorAccessor<double, 2> table, int64_t column,
                  const std::array<double, Rows>& members) {
  for (size_t row = 0; row < Rows; ++row) {
    table[row][column] = members[row];
  }
}

std::span<ColumnFit> columns_of(const Tensor& fits) {
  TORCH_CHECK(fits.scalar_type() == at::kByte && fits.dim() == 2 &&
                  fits.size(1) == sizeof(ColumnFit) && fits.is_contiguous(),
              "fit: fits must be a result of _fit_start");
  return {static_cast<ColumnFit*>(fits.data_ptr()), size_t(fits.size(0))};
}

fit::Precision precision_of(ScalarType dtype) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "fit",
                                         [] { return fit::kPrecisionOf<scalar_t>; });
}

Tensor fit_start(const Tensor& facts, const std::optional<Tensor>& pilot, bool is_pilot,
                 int64_t kind, bool chooses_shift, bool standardize, int64_t limit, int64_t tails,
                 bool nonnegative, ScalarType dtype, std::optional<ScalarType> scipy_bounds_dtype) {
  const int64_t width = facts.size(-1);
  check_doubles("facts", facts, kDoublesIn<fit::Facts>, width);
  TORCH_CHECK(!pilot || std::ssize(columns_of(*pilot)) == width,
              "fit: the pilot has other columns");
  const fit::Options options = {
      .kind = Kind(kind),
      .chooses_shift = chooses_shift,
      .standardize = standardize,
      .limit = fit::Limit(limit),
      .tails = Tails(tails),
      .nonnegative = nonnegative,
      .is_double = dtype == at::kDouble,
      .scipy_bounds_dtype =
          scipy_bounds_dtype ? std::optional(precision_of(*scipy_bounds_dtype)) : std::nullopt,
      .is_pilot = is_pilot,
  };
  const Tensor fits = at::detail::empty_cpu({width, sizeof(ColumnFit)}, at::kByte);
  const auto table = facts.accessor<double, 2>();
  const ColumnFit* pilots = pilot ? columns_of(*pilot).data() : nullptr;
  for (int64_t i = 0; ColumnFit& column : columns_of(fits)) {
    std::construct_at(&column, options, read_column<fit::Facts>(table, i),
                      pilots ? pilots + i : nullptr);
    ++i;
  }
  return fits;
}

// The probes for the next pass, and the indices of the columns that still want one.
std::tuple<Tensor, Tensor> fit_probes(const Tensor& fits) {
  const auto columns = columns_of(fits);
  const int64_t wanting = std::ranges::count_if(columns, std::not_fn(&ColumnFit::is_done));
  const Tensor probes = at::detail::empty_cpu({kProbeRows, std::ssize(columns)}, at::kDouble);
  const Tensor wanted = at::detail::empty_cpu({wanting}, at::kLong);
  const auto table = probes.accessor<double, 2>();
  int64_t* next = wanted.data_ptr<int64_t>();
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    // A finished column gets the default probe, a plain logarithm, so no extreme power sends it to
    // the general path.
    const fit::Probe p = columns[i].is_done() ? fit::Probe() : columns[i].probe();
    write_column(table, i, std::array{p.offset, p.slope, p.shift, p.power, double(p.is_two_sided)});
    if (!columns[i].is_done()) {
      *next++ = i;
    }
  }
  return {probes, wanted};
}

// Returns the sums over some rows. Added up over all the data and divided by the count, they give
// fit::Means.
Tensor fit_sums(const Tensor& rows, const Tensor& probes) {
  check_real("fit", "rows", rows);
  TORCH_CHECK(rows.dim() == 2, "fit: rows must be 2-D, got shape ", rows.sizes());
  const int64_t width = rows.size(1);
  check_doubles("probes", probes, kProbeRows, width);
  // Rows that lie a power of two apart would all compete for the same sets of L1.
  const int64_t pitch = width % 256 == 0 ? width + 64 : width;
  const Tensor sums =
      at::detail::empty_strided_cpu({kDoublesIn<fit::Means>, width}, {pitch, 1}, at::kDouble);
  const Tensors p = probes.unbind();
  Plan({rows, p[0], p[1], p[2], p[3], p[4]}, sums.unbind())
      .run({kMomentsKernel, at::kDouble, /*grain=*/8192});
  return sums;
}

void fit_advance(const Tensor& fits, const Tensor& sums) {
  const auto columns = columns_of(fits);
  check_doubles("sums", sums, kDoublesIn<fit::Means>, std::ssize(columns));
  const auto table = sums.accessor<double, 2>();
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    if (!columns[i].is_done()) {
      columns[i].advance(read_column<fit::Means>(table, i).over_count());
    }
  }
}

Tensor fit_results(const Tensor& fits) {
  using Members = std::array<double, kDoublesIn<fit::Result>>;
  const auto columns = columns_of(fits);
  const Tensor results =
      at::detail::empty_cpu({kDoublesIn<fit::Result>, std::ssize(columns)}, at::kDouble);
  const auto table = results.accessor<double, 2>();
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    write_column(table, i, std::bit_cast<Members>(columns[i].result()));
  }
  return results;
}

// Adds rows to a sample of each column's distinct values, which does not depend on their order.
// `sample` has a row of slots for each column, and NaN in an empty slot. A value's hash picks its
// slot, which keeps the value with the least hash.
void fit_sample(const Tensor& sample, const Tensor& rows) {
  constexpr int kSlotBits = 8;
  constexpr int64_t kStrip = 64;  // The slots of this many columns stay in the cache.
  const int64_t height = rows.size(0), width = rows.size(1);
  check_doubles("sample", sample, width, 1 << kSlotBits);
  TORCH_CHECK(sample.is_contiguous(), "fit: sample must be contiguous");
  // Fibonacci hashing of a double's bits, shifted so that an empty slot has the greatest hash.
  const auto hash = [](uint64_t bits) {
    return (bits - std::bit_cast<uint64_t>(double(NAN))) * 0x9e3779b97f4a7c15 - 1;
  };
  auto* slots = static_cast<uint64_t*>(sample.data_ptr());
  const auto add_columns = [=](auto table, int64_t first, int64_t last) {
    for (int64_t i = 0; i < height; ++i) {
      const auto* value = &table[i][first];
      for (int64_t column = first; column < last; ++column, value += table.stride(1)) {
        const auto bits = std::bit_cast<uint64_t>(double(*value));
        uint64_t& slot = slots[(column << kSlotBits) + (hash(bits) >> (64 - kSlotBits))];
        if (hash(bits) < hash(slot)) [[unlikely]] {
          slot = bits;
        }
      }
    }
  };
  AT_DISPATCH_FLOATING_TYPES(rows.scalar_type(), "fit", [&] {
    const auto table = rows.accessor<const scalar_t, 2>();
    torch::stable::parallel_for(0, width, 32768 / (height + 1) + 1,
                                [&](int64_t begin, int64_t end) {
                                  for (int64_t first = begin; first < end; first += kStrip) {
                                    add_columns(table, first, std::min(first + kStrip, end));
                                  }
                                });
  });
}

}  // namespace fit_file

void define_fit(torch::Library& m) {
  using namespace fit_file;
  m.def(
      "_fit_start(Tensor facts, Tensor? pilot, bool is_pilot, int kind, bool chooses_shift, "
      "bool standardize, int limit, int tails, bool nonnegative, ScalarType dtype, "
      "ScalarType? scipy_bounds_dtype) -> Tensor");
  m.def("_fit_probes(Tensor fits) -> (Tensor, Tensor)");
  m.def("_fit_sums(Tensor rows, Tensor probes) -> Tensor");
  m.def("_fit_advance(Tensor(a!) fits, Tensor sums) -> ()");
  m.def("_fit_results(Tensor fits) -> Tensor");
  m.def("_fit_sample(Tensor(a!) sample, Tensor rows) -> ()");
  m.impl("_fit_sample", on_cpu(TORCH_FN(fit_sample)));
  m.impl("_fit_start", on_cpu(TORCH_FN(fit_start)));
  m.impl("_fit_probes", on_cpu(TORCH_FN(fit_probes)));
  m.impl("_fit_sums", on_cpu(TORCH_FN(fit_sums)));
  m.impl("_fit_advance", on_cpu(TORCH_FN(fit_advance)));
  m.impl("_fit_results", on_cpu(TORCH_FN(fit_results)));
}

}  // namespace myops
