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
#include "power/layer/table.h"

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
  void* library = dlopen(argv[1], RTLD_NOW);
  const auto run = [&](const std::string& name, const Loop& loop) {
    reinterpret_cast<Kernel>(dlsym(library, ("myops_" + name).c_str()))(loop);
  };
  if (std::string(argv[2]) != "layer") {
    run(argv[2], loop);
    return 0;
  }

  // A layer takes two kernels. Its operands here are a 2-D input, the features, the stacked state
  // and the output.
  auto& parameters = *reinterpret_cast<LayerParameters*>(image);
  LayerTable& table = parameters.table;
  const int64_t itemsize = parameters.is_double ? sizeof(double) : sizeof(float);
  table.pitch = (table.features + kLayerRun) * itemsize;
  std::vector<char> memory(row::kCount * table.pitch);
  table.data = memory.data();

  TableParameters all = {parameters, {}, 0, table.features};
  for (int i = 0; i < kEntryCount; ++i) {
    all.state[i] = loop.operands[2].data + i * table.features * itemsize;
  }
  run("layer_table", {.operands = {}, .parameters = &all});
  for (int64_t byte = 0; byte < std::ssize(memory); ++byte) {
    const int64_t in_row = byte % table.pitch;
    memory[byte] = memory[byte - in_row + in_row % (table.features * itemsize)];
  }
  loop.operands[2] = loop.operands[loop.count - 1];
  loop.count = 3;
  run("layer", loop);
}
