#include "constants.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <numeric>

#include "cpu/launch/memory.h"

namespace myops {
namespace layer_constants_file {

const KernelRef kTableKernel("layer_table");

// For one row of input, filling the table takes several times as long as using it. So each thread
// keeps the tables of the last few small states. A table is found by the state's values, and so
// cannot be stale.
constexpr int kCachedTables = 4;
constexpr int64_t kMostCachedFeatures = 1024;

struct Cache {
  std::string keys[kCachedTables];
  std::shared_ptr<const LayerConstants> tables[kCachedTables];
  int oldest = 0;
};

bool is_cacheable(at::ArrayRef<c10::IValue> state, at::IntArrayRef shape) {
  return c10::multiply_integers(shape) <= kMostCachedFeatures &&
         std::ranges::all_of(state, [&](const c10::IValue& entry) {
           const Tensor& tensor = entry.toTensor();
           return tensor.is_contiguous() && tensor.sizes() == state[0].toTensor().sizes();
         });
}

// Writes all that decides a table into `key`.
void write_key(std::string& key, at::ArrayRef<c10::IValue> state, at::IntArrayRef shape,
               const LayerParameters& parameters) {
  key = {char(parameters.kind), parameters.is_double, parameters.is_quick,
         char(parameters.table.rows)};
  for (const at::IntArrayRef sizes : {shape, state[0].toTensor().sizes()}) {
    key.push_back(char(sizes.size()));
    key.append(reinterpret_cast<const char*>(sizes.data()), sizes.size() * sizeof(int64_t));
  }
  for (const c10::IValue& entry : state) {
    const Tensor& tensor = entry.toTensor();
    check_storage(tensor);
    key.push_back(char(tensor.scalar_type()));
    key.append(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  }
}

// Fills the bytes from `period` to `total` with copies of those before.
void repeat(char* data, int64_t period, int64_t total) {
  for (; 0 < period && period < total; period *= 2) {
    std::memcpy(data + period, data, std::min(period, total - period));
  }
}

}  // namespace layer_constants_file

std::shared_ptr<const LayerConstants> LayerConstants::of(at::ArrayRef<c10::IValue> state,
                                                         at::IntArrayRef shape,
                                                         const LayerParameters& parameters) {
  using namespace layer_constants_file;
  if (!is_cacheable(state, shape)) {
    return std::make_shared<LayerConstants>(state, shape, parameters);
  }
  thread_local Cache cache;
  thread_local std::string key;
  write_key(key, state, shape, parameters);
  int slot = std::ranges::find(cache.keys, key) - cache.keys;
  if (slot == kCachedTables) {
    slot = std::exchange(cache.oldest, (cache.oldest + 1) % kCachedTables);
    cache.tables[slot] = std::make_shared<LayerConstants>(state, shape, parameters);
    cache.keys[slot].swap(key);
  }
  return cache.tables[slot];
}

LayerConstants::LayerConstants(at::ArrayRef<c10::IValue> state, at::IntArrayRef shape,
                               LayerParameters parameters) {
  using namespace layer_constants_file;
  const int64_t count = c10::multiply_integers(shape);
  TORCH_CHECK(count <= INT32_MAX, "_layer: the state has too many elements");
  features_ = at::detail::empty_cpu(shape, at::kInt);
  std::iota(features_.data_ptr<int32_t>(), features_.data_ptr<int32_t>() + count, 0);

  // With an odd number of cache lines in each row, the rows do not compete for the same sets of L1.
  constexpr int64_t kLine = 64;
  const int64_t itemsize = parameters.is_double ? sizeof(double) : sizeof(float);
  const int64_t row_bytes = (count + kLayerRun) * itemsize;
  const int64_t pitch = ((row_bytes + kLine - 1) / kLine | 1) * kLine;
  const int rows = parameters.table.rows;
  memory_ = c10::GetCPUAllocator()->allocate(rows * pitch);
  table_ = parameters.table = {static_cast<char*>(memory_.get()), pitch, rows, count};

  c10::SmallVector<Input, kMaxOperands> inputs = {features_};
  for (const c10::IValue& entry : state) {
    inputs.emplace_back(entry.toTensor());
  }
  Plan(inputs, at::TensorList()).run({kTableKernel, at::kDouble, /*grain=*/1024, &parameters});
  for (int row = 0; row < rows; ++row) {
    repeat(table_.data + row * pitch, count * itemsize, row_bytes);
  }
}

}  // namespace myops
