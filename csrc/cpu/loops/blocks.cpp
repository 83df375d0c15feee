// A block is a box of the innermost dimensions that fits in L1, so narrow rows share their
// vectors. An operand that is already dense there is used in place. Any other is staged in a
// buffer, and a broadcast one stays staged for as long as its address does not move.
#include "blocks.h"

#include <cstring>

#include "copy.h"

namespace myops {
namespace {

constexpr int64_t kBlockBytes = 4096;  // for each operand
// Room for a last group that overhangs the block. The extra cache line keeps the buffers from
// competing for the same sets of L1.
constexpr int64_t kSlackBytes = kMaxGroup * sizeof(double) + 64;
// Unused lanes hold NaNs, which no formula takes to its slow path.
constexpr int kPadding = 0xff;
constexpr int64_t kLongRow = 256;  // elements enough to repay the cost of starting a block

int itemsize_of(ScalarType dtype, const Operand& operand) {
  switch (dtype) {
    case ScalarType::UInt32:
    case ScalarType::Float:
      return 4;
    case ScalarType::Double:
    case ScalarType::ComplexFloat:
      return 8;
    case ScalarType::ComplexDouble:
      return 16;
    default:
      return operand.itemsize;  // nothing is converted to another dtype than the above
  }
}

// Whether a block that takes in the dimension after `dim` costs no operand a copy for that.
bool continues(const Loop& loop, int dim) {
  return std::all_of(&loop.operands[0], &loop.operands[0] + loop.count, [&](const Operand& o) {
    return o.strides[dim + 1] == 0 || o.strides[dim + 1] == o.strides[dim] * loop.sizes[dim];
  });
}

// The dimensions below `dim` whole, and up to `extent` indices of `dim`.
struct Block {
  int dim = 0;
  int64_t inner = 1;  // the number of elements in one index of `dim`
  int64_t extent;
  int64_t sizes[kMaxDims];

  Block(const Loop& loop, int64_t capacity, int64_t group) {
    while (dim + 1 < loop.ndim && inner * loop.sizes[dim] * 2 <= capacity &&
           (inner * loop.sizes[dim] < kLongRow || continues(loop, dim))) {
      sizes[dim] = loop.sizes[dim];
      inner *= loop.sizes[dim++];
    }
    extent = capacity / inner;
    extent -= extent >= group ? extent % group : 0;  // no tail, where that is cheap
  }

  Box box() const { return {dim + 1, sizes}; }
};

class Stage {
 public:
  void set_up(const Operand& operand, ScalarType dtype) {
    operand_ = &operand;
    dtype_ = operand.role == Role::Sum ? ScalarType::Double : dtype;
    itemsize_ = itemsize_of(dtype_, operand);
    held_ = nullptr;
  }

  int itemsize() const { return itemsize_; }

  bool has_plain_rows() const {
    return !operand_->data ||
           (operand_->strides[0] == operand_->itemsize && operand_->dtype == dtype_);
  }

  // Returns whether the operand needs no staging.
  bool plan(const Loop& loop, const Block& block) {
    dense_ = true;
    int64_t stride = operand_->itemsize;
    for (int dim = 0; dim <= block.dim; stride *= loop.sizes[dim++]) {
      dense_ &= operand_->strides[dim] == stride;
    }
    direct_ = !operand_->data || (dense_ && operand_->dtype == dtype_);
    return direct_;
  }

  // The array that the kernel uses for the block at `at`.
  char* open(char* at, Box box, int64_t count) {
    if (direct_) {
      return at;
    }
    if (operand_->role == Role::Index) {
      write_indices(reinterpret_cast<uint32_t*>(buffer_), {at, operand_->strides}, box);
      return buffer_;
    }
    if (operand_->role == Role::Read && (at != held_ || count > held_count_)) {
      load(at, box, count);
      std::memset(buffer_ + count * itemsize_, kPadding, kSlackBytes);
    } else if (operand_->role == Role::Sum && (at != held_ || count != held_count_)) {
      flush(box);
      std::memset(buffer_, 0, count * itemsize_ + kSlackBytes);
      held_extent_ = box.sizes[box.ndim - 1];
    } else {
      return buffer_;
    }
    held_ = at;
    held_count_ = count;
    return buffer_;
  }

  void close(char* at, Box box, int64_t count) {
    if (!direct_ && operand_->role == Role::Write) {
      store(at, box, count);
    }
  }

  // An array with room for a whole group, for the `count` elements from `offset` on.
  char* open_tail(char* array, int64_t offset, int64_t count, int64_t group) {
    if (!array || !direct_) {
      return array ? array + offset * itemsize_ : nullptr;
    }
    if (operand_->role != Role::Write) {
      std::memset(buffer_, kPadding, group * itemsize_);
      std::memcpy(buffer_, array + offset * itemsize_, count * itemsize_);
    }
    return buffer_;
  }

  void close_tail(char* array, int64_t offset, int64_t count) {
    if (array && direct_ && operand_->role != Role::Read) {
      std::memcpy(array + offset * itemsize_, buffer_, count * itemsize_);
    }
  }

  // Adds the staged sums to the operand.
  void flush(Box box) {
    if (held_ && operand_->role == Role::Sum) {
      int64_t sizes[kMaxDims], strides[kMaxDims];
      std::copy_n(box.sizes, box.ndim, sizes);
      sizes[box.ndim - 1] = held_extent_;
      accumulate({held_, operand_->strides}, packed(buffer_, box, strides), {box.ndim, sizes});
    }
  }

 private:
  // A dense view of `data` in the operand's own dtype.
  View packed(char* data, Box box, int64_t* strides) const {
    int64_t stride = operand_->itemsize;
    for (int dim = 0; dim < box.ndim; stride *= box.sizes[dim++]) {
      strides[dim] = stride;
    }
    return {data, strides};
  }

  void load(char* at, Box box, int64_t count) {
    alignas(64) char scratch[2 * kBlockBytes];
    int64_t strides[kMaxDims];
    char* raw = dense_ ? at : operand_->dtype == dtype_ ? buffer_ : scratch;
    if (raw != at) {
      copy(packed(raw, box, strides), {at, operand_->strides}, box, operand_->itemsize);
    }
    if (raw != buffer_) {
      convert(buffer_, dtype_, raw, operand_->dtype, count);
    }
  }

  void store(char* at, Box box, int64_t count) {
    alignas(64) char scratch[2 * kBlockBytes];
    int64_t strides[kMaxDims];
    char* raw = dense_ ? at : operand_->dtype == dtype_ ? buffer_ : scratch;
    if (raw != buffer_) {
      convert(raw, operand_->dtype, buffer_, dtype_, count);
    }
    if (raw != at) {
      copy({at, operand_->strides}, packed(raw, box, strides), box, operand_->itemsize);
    }
  }

  const Operand* operand_;
  ScalarType dtype_;
  int itemsize_;
  bool dense_, direct_;
  char* held_;  // the block that the buffer stands for
  int64_t held_count_, held_extent_;
  alignas(64) char buffer_[kBlockBytes + kSlackBytes];
};

}  // namespace

bool joins_rows(const Loop& loop) {
  return loop.ndim > 1 && loop.sizes[0] < kLongRow && continues(loop, 0);
}

void for_each_block(const Loop& loop, Dtypes dtypes, int64_t group,
                    c10::function_ref<void(const Pointers&, int64_t)> body) {
  Stage stages[kMaxOperands];
  int widest = 1;
  for (int k = 0; k < loop.count; ++k) {
    stages[k].set_up(loop.operands[k], k < std::ssize(dtypes) ? dtypes.begin()[k] : loop.compute);
    widest = std::max(widest, stages[k].itemsize());
  }
  // Long rows that need no buffer and no tail go as they are. Joining them would only fill L1 with
  // copies of the broadcast operands.
  if (const int64_t width = loop.sizes[0];
      width >= kLongRow && width % group == 0 &&
      std::all_of(stages, stages + loop.count, [](auto& s) { return s.has_plain_rows(); })) {
    return for_each_index(loop, 1, [&](const Pointers& row) { body(row, width); });
  }
  Block block(loop, kBlockBytes / widest, group);
  bool all_direct = true;
  for (int k = 0; k < loop.count; ++k) {
    all_direct &= stages[k].plan(loop, block);
  }
  const int64_t length = loop.sizes[block.dim];
  const int64_t extent = all_direct ? length : block.extent;

  for_each_index(loop, block.dim + 1, [&](const Pointers& origin) {
    for (int64_t start = 0; start < length; start += extent) {
      block.sizes[block.dim] = std::min(extent, length - start);
      const int64_t count = block.inner * block.sizes[block.dim];
      const int64_t rest = count & (group - 1), whole = count - rest;
      Pointers at, arrays = {}, tails = {};
      for (int k = 0; k < loop.count; ++k) {
        at[k] = origin[k] + start * loop.operands[k].strides[block.dim];
        arrays[k] = stages[k].open(at[k], block.box(), count);
      }
      body(arrays, whole);
      if (rest) {
        for (int k = 0; k < loop.count; ++k) {
          tails[k] = stages[k].open_tail(arrays[k], whole, rest, group);
        }
        body(tails, group);
        for (int k = 0; k < loop.count; ++k) {
          stages[k].close_tail(arrays[k], whole, rest);
        }
      }
      for (int k = 0; k < loop.count; ++k) {
        stages[k].close(at[k], block.box(), count);
      }
    }
  });
  for (int k = 0; k < loop.count; ++k) {
    stages[k].flush(block.box());
  }
}

}  // namespace myops
