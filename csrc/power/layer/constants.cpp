#include "constants.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/stable/ops.h>

#include "cpu/launch/memory.h"

namespace myops {
namespace constants_file {

const KernelRef kTableKernel("layer_table");

using Entries = std::array<const void*, kEntryCount>;

// Fills the bytes from `period` to `total` with copies of those before.
void repeat(char* data, int64_t period, int64_t total) {
  for (; 0 < period && period < total; period *= 2) {
    std::memcpy(data + period, data, std::min(period, total - period));
  }
}

std::shared_ptr<c10::DataPtr> new_table(const Entries& state, LayerParameters parameters,
                                        int64_t itemsize) {
  LayerTable& table = parameters.table;
  const int rows = row::count_for(parameters.kind);
  auto memory =
      std::make_shared<c10::DataPtr>(c10::GetCPUAllocator()->allocate(rows * table.pitch));
  table.data = static_cast<char*>(memory->get());
  const int64_t groups = (table.features + kFeatureGroup - 1) / kFeatureGroup;
  torch::stable::parallel_for(0, groups, /*grain_size=*/64, [&](int64_t begin, int64_t end) {
    const TableParameters part = {parameters, state, begin * kFeatureGroup,
                                  std::min(end * kFeatureGroup, table.features)};
    kTableKernel.get()({.operands = {}, .parameters = &part});
  });
  for (int row = 0; row < rows; ++row) {
    repeat(table.data + row * table.pitch, table.features * itemsize, table.pitch);
  }
  return memory;
}

// For a few rows of input, filling the table takes as long as using it. So each thread keeps the
// last few small tables. A table is found by the state's values, and so cannot be stale.
std::shared_ptr<c10::DataPtr> cached_table(const Entries& state, const LayerParameters& parameters,
                                           int64_t itemsize) {
  constexpr int kSlots = 4;
  thread_local std::string key, keys[kSlots];
  thread_local std::shared_ptr<c10::DataPtr> tables[kSlots];
  thread_local int oldest = 0;
  key = {char(parameters.kind), parameters.is_double, parameters.is_quick, char(parameters.tails),
         parameters.cuts_at_zero};
  for (const void* entry : state) {
    key.append(static_cast<const char*>(entry), parameters.table.features * itemsize);
  }
  int slot = std::ranges::find(keys, key) - keys;
  if (slot == kSlots) {
    slot = std::exchange(oldest, (oldest + 1) % kSlots);
    tables[slot] = new_table(state, parameters, itemsize);
    keys[slot].swap(key);
  }
  return tables[slot];
}

}  // namespace constants_file

std::shared_ptr<c10::DataPtr> find_table(at::ArrayRef<c10::IValue> state, const Tensor& features,
                                         LayerParameters& parameters) {
  using namespace constants_file;
  const ScalarType dtype = parameters.is_double ? at::kDouble : at::kFloat;
  std::array<Tensor, kEntryCount> converted;
  Entries entries;
  for (int i = 0; i < kEntryCount; ++i) {
    const Tensor& entry = state[i].toTensor();
    check_storage(entry);
    if (entry.scalar_type() != dtype || entry.sizes() != features.sizes() ||
        !entry.is_contiguous()) {
      converted[i] = at::detail::empty_strided_cpu(features.sizes(), features.strides(), dtype);
      converted[i].copy_(entry);
    }
    entries[i] = (converted[i].defined() ? converted[i] : entry).const_data_ptr();
  }

  // With an odd number of cache lines in each, the rows do not compete for the same sets of L1.
  constexpr int64_t kLine = 64, kMostCachedFeatures = 1024;
  const int64_t count = features.numel(), itemsize = c10::elementSize(dtype);
  const int64_t lines = (count + kLayerRun) * itemsize / kLine + 1;
  parameters.table = {nullptr, (lines | 1) * kLine, count};
  const auto memory = count <= kMostCachedFeatures ? cached_table(entries, parameters, itemsize)
                                                   : new_table(entries, parameters, itemsize);
  parameters.table.data = static_cast<char*>(memory->get());
  return memory;
}

}  // namespace myops
