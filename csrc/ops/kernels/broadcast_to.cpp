#include "cpu/loops/copy.h"

namespace myops {

MYOPS_KERNEL(broadcast_to) {
  const Operand &self = loop.operands[0], &out = loop.operands[1];
  copy({out.data, out.strides}, {self.data, self.strides}, {loop.ndim, loop.sizes}, out.itemsize);
}

}  // namespace myops
