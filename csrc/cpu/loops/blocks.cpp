// A block is a box of the innermost dimensions that fits in the L1 cache. It may span several rows,
// so narrow rows share their vectors. An operand that is dense within a block, and has the dtype
// that the kernel wants, is used where it lies. Any other is staged: it is copied or converted into
// a buffer. A broadcast operand stays in its buffer for as long as the blocks need the same values.
#include "blocks.h"

#include <cstring>

#include "copy.h"

namespace myops {
namespace {

constexpr int64_t kBlockBytes = 4096;  // for each operand
// Room for a last group that overhangs the block. The extra cache line keeps the buffers from
// competing for the same sets of L1.
constexpr int64_t kSlackBytes = kMaxGroup * sizeof(double) + 64;
// Unused lanes are filled with this byte. It makes NaNs, which no formula takes to its slow path.
constexpr int kPadding = 0xff;
// A row of this many elements repays the cost of starting a block, so it can be a block by itself.
constexpr int64_t kLongRow = 256;

// The size of an element of the operand, once it has been converted to `dtype`.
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
      return operand.itemsize;  // A kernel asks for any other dtype only if the operand has it.
  }
}

// Whether, in every operand, the next dimension either carries on in memory where `dim` ends or is
// broadcast. A block can then take it in without making a copy that each block must repeat.
bool continues(const Loop& loop, int dim) {
  return std::all_of(&loop.operands[0], &loop.operands[0] + loop.count, [&](const Operand& o) {
    return o.strides[dim + 1] == 0 || o.strides[dim + 1] == o.strides[dim] * loop.sizes[dim];
  });
}

// A block holds all of the dimensions below `dim`, and up to `extent` indices of `dim` itself.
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
    if (extent >= group) {
      extent -= extent % group;  // Whole groups spare each block a padded tail.
    }
  }

  Box box() const { return {dim + 1, sizes}; }
};

// Presents one operand to the kernel as a dense array, block after block.
class Stage {
 public:
  void set_up(const Operand& operand, ScalarType dtype) {
    operand_ = &operand;
    dtype_ = operand.role == Role::Sum ? ScalarType::Double : dtype;
    itemsize_ = itemsize_of(dtype_, operand);
    held_ = nullptr;
  }

  int itemsize() const { return itemsize_; }

  // Returns whether the operand needs no staging.
  bool plan(const Loop& loop, const Block& block) {
    dense_ = true;
    int64_t stride = operand_->itemsize;
    for (int dim = 0; dim <= block.dim; stride *= loop.sizes[dim++]) {
      dense_ &= operand_->strides[dim] == stride;
    }
    const bool is_usable = dense_ && operand_->dtype == dtype_ && operand_->role != Role::Index;
    direct_ = !operand_->data || is_usable;
    return direct_;
  }

  // Returns the array that the kernel uses for the block of `count` elements at `at`.
  char* open(char* at, Box box, int64_t count) {
    if (direct_) {
      return at;
    }
    if (operand_->role == Role::Index) {
      write_indices(reinterpret_cast<uint32_t*>(buffer_), *operand_, at, box);
    } else if (operand_->role == Role::Read && (at != held_ || count > held_count_)) {
      load(at, box, count);
      std::memset(buffer_ + count * itemsize_, kPadding, kSlackBytes);
      held_ = at;
      held_count_ = count;
    } else if (operand_->role == Role::Sum && (at != held_ || count != held_count_)) {
      flush(box);
      std::memset(buffer_, 0, count * itemsize_ + kSlackBytes);
      held_ = at;
      held_count_ = count;
      held_extent_ = box.sizes[box.ndim - 1];
    }
    return buffer_;
  }

  // Writes a staged output back to its tensor.
  void close(char* at, Box box, int64_t count) {
    if (!direct_ && operand_->role == Role::Write) {
      store(at, box, count);
    }
  }

  // A block may end with `count` elements, from `offset` on, that do not fill a group. This returns
  // them in an array with room for a whole group, so that the kernel stays inside the tensor.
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

  // Gathers the block in its own dtype unless it is dense, and then converts it unless the dtype is
  // right. `raw` is where the block lies between those two steps.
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

  // Takes the two steps of `load` in reverse.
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
  bool dense_;   // whether a block has no gaps and no repeats in the tensor's memory
  bool direct_;  // whether the kernel uses that memory itself
  char* held_;   // the address of the block that is in the buffer
  int64_t held_count_, held_extent_;
  alignas(64) char buffer_[kBlockBytes + kSlackBytes];
};

}  // namespace

void for_each_block(const Loop& loop, Dtypes dtypes, int64_t group,
                    c10::function_ref<void(const Pointers&, int64_t)> body) {
  Stage stages[kMaxOperands];
  int widest = 1;
  for (int k = 0; k < loop.count; ++k) {
    stages[k].set_up(loop.operands[k], k < std::ssize(dtypes) ? dtypes.begin()[k] : loop.compute);
    widest = std::max(widest, stages[k].itemsize());
  }
  Block block(loop, kBlockBytes / widest, group);
  bool all_direct = true;
  for (int k = 0; k < loop.count; ++k) {
    all_direct &= stages[k].plan(loop, block);
  }
  const int64_t length = loop.sizes[block.dim];
  // Where nothing is staged, a block need not fit in the buffers.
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
      if (whole > 0) {
        body(arrays, whole);
      }
      if (rest > 0) {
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
