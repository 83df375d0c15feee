// Runs an AOTInductor package without Python, on two rows of threes, and then calls an operator:
//   run_model path/to/torch_ops/_lib/libmyops.so model.pt2 FEATURES
#include <ATen/DynamicLibrary.h>
#include <ATen/core/dispatch/Dispatcher.h>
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

  // box_cox(3, 0.5), with a number as lambda1. docs/operators.md lists the schemas.
  using BoxCox = at::Tensor(const at::Tensor&, const at::Scalar&, const std::optional<at::Tensor>&,
                            std::optional<double>);
  const auto box_cox =
      c10::Dispatcher::singleton().findSchemaOrThrow("myops::box_cox", "Scalar").typed<BoxCox>();
  const at::Tensor y = box_cox.call(at::full({}, 3.0f), 0.5, /*lambda2=*/{}, /*eps=*/1e-6);
  std::printf("%.9g\n", y.item<double>());
}
