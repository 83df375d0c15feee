// Updates of lists of pairs, and stochastic rounding.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_like.h>

#include <deque>
#include <unordered_map>

#include "cpu/kernels/parameters.h"
#include "cpu/launch/memory.h"
#include "lerp.h"
#include "overlap.h"

namespace myops {
namespace {

const KernelRef kStochasticKernel("stochastic_lerp");

bool is_short(const Tensor& tensor) {
  return tensor.dtype() == at::kBFloat16 || tensor.dtype() == at::kHalf;
}

void check_seed(std::string_view op, const Tensor& seed) {
  TORCH_CHECK(seed.dim() == 0 && seed.dtype() == at::kLong, op, ": seed must be a 0-dim int64");
}

// Each stream of one seed has bits of its own. The odd multipliers spread the streams' keys.
StochasticParameters keys_of(const Tensor& seed, int64_t stream) {
  check_storage(seed);
  const auto bits = uint64_t(seed.item<int64_t>());
  return {uint32_t(bits + stream * 0x9e3779b9ULL), uint32_t((bits >> 32) + stream * 0x85ebca6bULL)};
}

Plan stochastic_plan(const Tensor& out, const Tensor& self, const Tensor& end,
                     const Weight& weight) {
  const Tensor index = logical_index(self.sizes());
  return Plan({self, end, weight.input(), Input(index, Role::Index)}, out);
}

Tensor stochastic_lerp_cpu(const Tensor& self, const Tensor& end, const Tensor& weight,
                           const Tensor& seed, int64_t stream) {
  check_update("_stochastic_lerp", self, end, weight);
  check_seed("_stochastic_lerp", seed);
  TORCH_CHECK(is_short(self), "_stochastic_lerp: self must be bfloat16 or float16");
  const Tensor result = at::empty_like(self);
  const StochasticParameters keys = keys_of(seed, stream);
  stochastic_plan(result, self, end, weight)
      .run({.kernel = kStochasticKernel, .compute = at::kFloat, .parameters = &keys});
  return result;
}

// The arguments of any of the list operators, checked.
class Pairs {
 public:
  Pairs(at::TensorList self, at::TensorList end, const at::Scalar& weight)
      : self_(self), end_(end), number_(&weight), weights_{Weight(weight)} {
    check(/*single=*/false);
  }

  // There is one weight for all pairs, or one for each. A seed makes the rounding stochastic.
  // `single` is for lerp_, whose end may broadcast.
  Pairs(at::TensorList self, at::TensorList end, at::TensorList weight,
        const std::optional<Tensor>& seed, bool single)
      : self_(self), end_(end), weights_(weight.begin(), weight.end()), seed_(seed) {
    check(single);
  }

  // The same in functional operators, for the tools that cannot follow a write to a list.
  void compute_then_copy() const {
    Tensors results;
    for (size_t i = 0; i < self_.size(); ++i) {
      results.push_back(result(i));
    }
    for (size_t i = 0; i < self_.size(); ++i) {
      self_[i].copy_(results[i]);
    }
  }

  void update_on_cpu() const {
    std::ranges::for_each(self_, make_writable);
    const std::vector<size_t> pairs = without_repeats();
    std::vector<Update> updates;
    for (const size_t i : pairs) {
      updates.push_back({&self_[i], {&end_[i], weight(i).tensor()}});
    }
    const auto conflicts = find_conflicts(updates);

    std::vector<std::pair<size_t, Tensor>> buffered;
    std::vector<Plan> plans;
    std::vector<Task> tasks;
    std::deque<StochasticParameters> keys;  // which never move
    plans.reserve(pairs.size());
    for (size_t k = 0; k < pairs.size(); ++k) {
      const size_t i = pairs[k];
      if (conflicts[k] || has_lazy_view(updates[k])) {
        buffered.emplace_back(i, result(i));
      } else if (is_stochastic(i)) {
        plans.push_back(stochastic_plan(self_[i], self_[i], end_[i], weight(i)));
        keys.push_back(keys_of(*seed_, i));
        tasks.push_back(
            {.kernel = kStochasticKernel, .compute = at::kFloat, .parameters = &keys.back()});
      } else {
        plans.push_back(Plan({self_[i], end_[i], weight(i).input()}, self_[i]));
        tasks.push_back({kLerpKernel, compute_[i]});
      }
    }
    Plan::run_together(plans, tasks);
    for (const auto& [i, result] : buffered) {
      self_[i].copy_(result);
    }
  }

 private:
  void check(bool single) {
    TORCH_CHECK(self_.size() == end_.size(),
                "foreach_lerp_: self and end must be of one length, got ", self_.size(), " and ",
                end_.size());
    TORCH_CHECK(weights_.size() == 1 || weights_.size() == self_.size(),
                "foreach_lerp_: weight must have one item for each of ", self_.size(),
                " pairs, got ", weights_.size());
    if (seed_) {
      check_seed("foreach_lerp_", *seed_);
    }
    for (size_t i = 0; i < self_.size(); ++i) {
      const std::string op = single ? "lerp_" : "foreach_lerp_ (pair " + std::to_string(i) + ")";
      TORCH_CHECK(single || self_[i].sym_sizes() == end_[i].sym_sizes(), op,
                  ": self and end must be of one shape, got ", brief(self_[i].sym_sizes()), " and ",
                  brief(end_[i].sym_sizes()));
      compute_.push_back(check_update(op, self_[i], end_[i], weight(i)));
    }
  }

  const Weight& weight(size_t i) const { return weights_[weights_.size() == 1 ? 0 : i]; }

  bool is_stochastic(size_t i) const { return seed_ && is_short(self_[i]); }

  static bool has_lazy_view(const Update& update) {
    return std::ranges::any_of(std::array{update.target, update.sources[0], update.sources[1]},
                               [](const Tensor* t) { return t && (t->is_conj() || t->is_neg()); });
  }

  Tensor result(size_t i) const {
    if (is_stochastic(i)) {
      static const auto op = find_op<decltype(stochastic_lerp_cpu)>("_stochastic_lerp");
      return op.call(self_[i], end_[i], *weight(i).tensor(), *seed_, i);
    }
    return number_ ? myops::lerp(self_[i], end_[i], *number_)
                   : myops::lerp(self_[i], end_[i], *weight(i).tensor());
  }

  bool repeats(size_t i, size_t j) const {
    const Tensor *a = weight(i).tensor(), *b = weight(j).tensor();
    return is_same_view(self_[i], self_[j]) && is_same_view(end_[i], end_[j]) &&
           (a == b || is_same_view(*a, *b) ||
            (a->dim() == 0 && a->dtype() == b->dtype() && a->equal(*b)));
  }

  // Of a pair that is listed twice, the later one would be the last to write, so that one stays.
  std::vector<size_t> without_repeats() const {
    std::unordered_map<const void*, size_t> latest;
    std::vector<size_t> pairs;
    for (size_t i = self_.size(); i-- > 0;) {
      const auto [entry, is_new] = latest.try_emplace(self_[i].const_data_ptr(), i);
      if (is_new || !repeats(i, entry->second)) {
        pairs.push_back(i);
      }
    }
    std::ranges::reverse(pairs);
    return pairs;
  }

  at::TensorList self_, end_;
  const at::Scalar* number_ = nullptr;
  std::vector<Weight> weights_;
  std::optional<Tensor> seed_;
  std::vector<ScalarType> compute_;
};

template <auto Method>
void with_number(at::TensorList self, at::TensorList end, const at::Scalar& weight) {
  (Pairs(self, end, weight).*Method)();
}

template <auto Method>
void with_tensors(at::TensorList self, at::TensorList end, at::TensorList weight,
                  const std::optional<Tensor>& seed, bool single) {
  (Pairs(self, end, weight, seed, single).*Method)();
}

void refuse_derivatives(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        c10::Stack* stack) {
  const auto& formals = op.schema().arguments();
  const auto arguments = torch::jit::last(*stack, formals.size());
  const bool single =
      !arguments[0].isList() || (formals.back().name() == "single" && arguments.back().toBool());
  for (size_t k = 0; k < 3; ++k) {
    const auto items = arguments[k].isList() ? arguments[k].toListRef() : arguments.slice(k, 1);
    for (size_t i = 0; i < items.size(); ++i) {
      const bool is_followed = needs_derivative(tensor_or_undefined(items[i]));
      TORCH_CHECK(!is_followed || !single, "lerp_: ", formals[k].name(),
                  " requires grad, and stochastic rounding has no derivative; call it under "
                  "torch.no_grad()");
      TORCH_CHECK(!is_followed, "foreach_lerp_ (pair ", i, "): ", formals[k].name(),
                  " requires grad, and foreach_lerp_ has no derivative; call it under "
                  "torch.no_grad() or use lerp_");
    }
  }
  const at::AutoDispatchBelowAutograd guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

torch::CppFunction not_differentiable() {
  return torch::dispatch(c10::DispatchKey::Autograd,
                         torch::CppFunction::makeFromBoxedFunction<refuse_derivatives>());
}

template <auto OnCpu, auto Functional = nullptr>
void define_list_operator(torch::Library& m, const char* name, const char* rest) {
  using c10::DispatchKey;
  define(m, name, c10::str("(Tensor(a!)[] self, Tensor[] end, ", rest, ") -> ()"));
  m.impl(name, on_cpu(OnCpu));
  m.impl(name, not_differentiable());
  m.impl(name, bumps_version());
  // Torch's fallbacks for these views cannot write to a list.
  m.impl(name, DispatchKey::Conjugate, torch::CppFunction::makeFallthrough());
  m.impl(name, DispatchKey::Negative, torch::CppFunction::makeFallthrough());
  if constexpr (!std::is_null_pointer_v<decltype(Functional)>) {
    m.impl(name, DispatchKey::Functionalize, Functional);
    m.impl(name, DispatchKey::Tracer, Functional);  // it forgets a call with no result
  }
}

}  // namespace

void define_foreach_lerp(torch::Library& m) {
  constexpr auto update = &Pairs::update_on_cpu;
  constexpr auto functional = &Pairs::compute_then_copy;
  constexpr char kTensors[] = "Tensor[] weight, Tensor? seed, bool single";
  define_list_operator<with_number<update>, with_number<functional>>(m, "foreach_lerp_",
                                                                     "Scalar weight");
  define_list_operator<with_tensors<update>, with_tensors<functional>>(m, "_foreach_lerp_",
                                                                       kTensors);
  // With no functional form, this one stays a single threaded job under torch.compile.
  define_list_operator<with_tensors<update>>(m, "_foreach_lerp_whole_", kTensors);

  define(m, "_stochastic_lerp",
         "(Tensor self, Tensor end, Tensor weight, Tensor seed, int stream) -> Tensor");
  m.impl("_stochastic_lerp", on_cpu(TORCH_FN(stochastic_lerp_cpu)));
  m.impl("_stochastic_lerp", not_differentiable());
}

}  // namespace myops
