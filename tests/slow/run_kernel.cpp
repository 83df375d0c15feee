// Runs one kernel on a memory image, for an emulator that has no torch to run:
//   run_kernel LIBRARY NAME IMAGE COMPUTE NDIM COUNT SIZES... (OFFSET DTYPE ITEMSIZE ROLE
//   STRIDES...)...
// The image starts with the kernel's parameters.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "cpu/loops/loop.h"

int main(int argc, char** argv) {
  using namespace myops;
  const int file = open(argv[3], O_RDWR);
  auto* image = static_cast<char*>(
      mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  std::vector<int64_t> numbers(argc - 4);
  std::transform(argv + 4, argv + argc, numbers.begin(), atoll);

  Loop loop;
  loop.parameters = image;
  loop.compute = ScalarType(numbers[0]);
  loop.ndim = numbers[1];
  loop.count = numbers[2];
  loop.sizes = &numbers[3];
  const int64_t* next = loop.sizes + loop.ndim;
  for (int k = 0; k < loop.count; ++k, next += 4 + loop.ndim) {
    char* data = image + next[0];
    loop.operands[k] = {data, next + 4, ScalarType(next[1]), uint8_t(next[2]), Role(next[3]), data};
  }
  const std::string name = std::string("myops_") + argv[2];
  reinterpret_cast<Kernel>(dlsym(dlopen(argv[1], RTLD_NOW), name.c_str()))(loop);
}
