// Runs an AOTInductor package without Python, on two rows of threes:
//   run_model path/to/torch_ops/_lib/libmyops.so model.pt2 FEATURES
#include <ATen/DynamicLibrary.h>
#include <ATen/ops/full.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: run_model libmyops.so model.pt2 FEATURES\n", stderr);
    return 2;
  }
  const at::DynamicLibrary operators(argv[1], nullptr, /*leak_handle=*/true);
  torch::inductor::AOTIModelPackageLoader model(argv[2]);
  const at::Tensor result = model.run({at::full({2, std::stoi(argv[3])}, 3.0f)})[0].flatten();
  for (int64_t i = 0; i < result.numel(); ++i) {
    std::printf("%.9g\n", result[i].item<double>());
  }
}
