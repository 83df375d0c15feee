// Updates of lists of pairs, and stochastic rounding.
//
// - foreach_lerp_ is public. Its pairs have equal shapes, and its weight is a number.
// - _lerp_pairs_ is lerp_ on each pair, with tensor weights. A seed makes it round at random.
// - _lerp_pairs_whole_ is the same, but torch.compile keeps it as one call.
// - _stochastic_lerp is one stochastic update out of place, for functionalized programs.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_like.h>
#include <c10/util/strides.h>

#include <unordered_map>

#include "cpu/kernels/parameters.h"
#include "cpu/launch/memory.h"
#include "ops/lerp.h"
#include "overlap.h"

namespace myops {
namespace foreach_lerp_file {

const KernelRef kStochasticKernel("stochastic_lerp");

bool is_short(const Tensor& tensor) {
  return tensor.dtype() == at::kBFloat16 || tensor.dtype() == at::kHalf;
}

void check_seed(std::string_view op, const Tensor& seed) {
  TORCH_CHECK(seed.dim() == 0 && seed.dtype() == at::kLong, op, ": seed must be a 0-dim int64");
}

// Each pair of a call is a stream with random bits of its own. Adding multiples of large odd
// numbers to the two halves of the seed gives the streams keys that are far apart.
StochasticParameters keys_of(const Tensor& seed, int64_t stream) {
  check_storage(seed);
  const auto bits = uint64_t(seed.item<int64_t>());
  return {uint32_t(bits + stream * 0x9e3779b9ULL), uint32_t((bits >> 32) + stream * 0x85ebca6bULL)};
}

Plan stochastic_plan(const Tensor& out, const Tensor& self, const Tensor& end,
                     const Weight& weight) {
  // An element's random bits follow its row-major index, whatever the strides of self are. So the
  // plan counts positions in a contiguous view of the same memory. That view is within bounds,
  // because a self that does not overlap itself covers at least as many elements.
  const Tensor index = self.is_contiguous()
                           ? self
                           : self.as_strided(self.sizes(), c10::contiguous_strides(self.sizes()));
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

std::string pair_name(size_t pair) {
  return "foreach_lerp_ (pair " + std::to_string(pair) + ")";
}

// The checked arguments of a list operator. There is one weight for all pairs, or one for each.
class Pairs {
 public:
  Pairs(at::TensorList self, at::TensorList end, const at::Scalar& weight)
      : self_(self), end_(end), weights_{Weight(weight)} {
    check_lengths();
    for (size_t i = 0; i < self.size(); ++i) {
      TORCH_CHECK(self[i].sym_sizes() == end[i].sym_sizes(), pair_name(i),
                  ": self and end must be of one shape, got ", brief(self[i].sym_sizes()), " and ",
                  brief(end[i].sym_sizes()));
    }
    check_updates();
  }

  Pairs(at::TensorList self, at::TensorList end, at::TensorList weight,
        const std::optional<Tensor>& seed)
      : self_(self), end_(end), weights_(weight.begin(), weight.end()), seed_(seed) {
    check_lengths();
    if (seed) {
      check_seed("foreach_lerp_", *seed);
    }
    check_updates();
  }

  // Makes the update with out-of-place operators and copies, for the tools that cannot follow a
  // write to a list.
  void compute_then_copy() const {
    Tensors results;
    for (size_t i = 0; i < self_.size(); ++i) {
      results.push_back(result(i));
    }
    for (size_t i = 0; i < self_.size(); ++i) {
      self_[i].copy_(results[i]);
    }
  }

  // Updates the pairs in place as one threaded job. A pair that cannot be updated in place is
  // computed before that job and copied after it, so all is read before anything is written.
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
    std::vector<StochasticParameters> keys(pairs.size());
    plans.reserve(pairs.size());
    for (size_t k = 0; k < pairs.size(); ++k) {
      const size_t i = pairs[k];
      if (conflicts[k] || has_lazy_view(updates[k])) {
        buffered.emplace_back(i, result(i));
      } else if (is_stochastic(i)) {
        plans.push_back(stochastic_plan(self_[i], self_[i], end_[i], weight(i)));
        keys[k] = keys_of(*seed_, i);
        tasks.push_back(
            {.kernel = kStochasticKernel, .compute = at::kFloat, .parameters = &keys[k]});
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
  void check_lengths() const {
    TORCH_CHECK(self_.size() == end_.size(),
                "foreach_lerp_: self and end must be of one length, got ", self_.size(), " and ",
                end_.size());
    TORCH_CHECK(weights_.size() == 1 || weights_.size() == self_.size(),
                "foreach_lerp_: weight must have one item for each of ", self_.size(),
                " pairs, got ", weights_.size());
  }

  void check_updates() {
    // Stochastic lerp_ arrives as a list of one pair, and its errors should bear its own name.
    const bool is_lone_update = seed_ && self_.size() == 1;
    for (size_t i = 0; i < self_.size(); ++i) {
      const std::string op = is_lone_update ? "lerp_" : pair_name(i);
      compute_.push_back(check_update(op, self_[i], end_[i], weight(i)));
    }
  }

  const Weight& weight(size_t i) const { return weights_[weights_.size() == 1 ? 0 : i]; }

  bool is_stochastic(size_t i) const { return seed_ && is_short(self_[i]); }

  // The kernels read memory as it is, so a pending conjugation or negation would be lost on them.
  static bool has_lazy_view(const Update& update) {
    return std::ranges::any_of(std::array{update.target, update.sources[0], update.sources[1]},
                               [](const Tensor* t) { return t && (t->is_conj() || t->is_neg()); });
  }

  Tensor result(size_t i) const {
    if (is_stochastic(i)) {
      static const auto op = find_op<decltype(stochastic_lerp_cpu)>("_stochastic_lerp");
      return op.call(self_[i], end_[i], *weight(i).tensor(), *seed_, i);
    }
    const at::Scalar* number = weight(i).number();
    return number ? myops::lerp(self_[i], end_[i], *number)
                  : myops::lerp(self_[i], end_[i], *weight(i).tensor());
  }

  bool repeats(size_t i, size_t j) const {
    const Tensor *a = weight(i).tensor(), *b = weight(j).tensor();
    return is_same_view(self_[i], self_[j]) && is_same_view(end_[i], end_[j]) &&
           (a == b || is_same_view(*a, *b) ||
            (a->dim() == 0 && a->dtype() == b->dtype() && a->equal(*b)));
  }

  // Lists the pairs to update. Tied weights list one pair twice. Only the later entry is kept,
  // since its result would overwrite the other's.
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
                  const std::optional<Tensor>& seed) {
  (Pairs(self, end, weight, seed).*Method)();
}

// Programs exported by earlier releases may call the _foreach_lerp_ operators, whose last argument
// is a flag that is now ignored.
void with_unused_flag(at::TensorList self, at::TensorList end, at::TensorList weight,
                      const std::optional<Tensor>& seed, bool) {
  static const auto op = find_op<decltype(with_tensors<&Pairs::update_on_cpu>)>("_lerp_pairs_");
  op.call(self, end, weight, seed);
}

// Every operator of this file starts with self, end and weight, and then has its seed, if any.
void refuse_derivatives(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        c10::Stack* stack) {
  constexpr size_t kSeed = 3;
  const auto& formals = op.schema().arguments();
  const auto arguments = torch::jit::last(*stack, formals.size());
  const bool is_stochastic = arguments.size() > kSeed && !arguments[kSeed].isNone();
  for (size_t k = 0; k < kSeed; ++k) {
    const auto items = arguments[k].isList() ? arguments[k].toListRef() : arguments.slice(k, 1);
    for (size_t i = 0; i < items.size(); ++i) {
      if (needs_derivative(tensor_or_undefined(items[i]))) {
        TORCH_CHECK(!is_stochastic, items.size() == 1 ? "lerp_" : pair_name(i), ": ",
                    formals[k].name(),
                    " requires grad, and stochastic rounding has no derivative; call it under "
                    "torch.no_grad()");
        TORCH_CHECK(false, pair_name(i), ": ", formals[k].name(),
                    " requires grad, and foreach_lerp_ has no derivative; call it under "
                    "torch.no_grad() or use lerp_");
      }
    }
  }
  const at::AutoDispatchBelowAutograd guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

torch::CppFunction not_differentiable() {
  return torch::dispatch(c10::DispatchKey::Autograd,
                         torch::CppFunction::makeFromBoxedFunction<refuse_derivatives>());
}

void define_list_schema(torch::Library& m, const char* name, const char* rest) {
  define(m, c10::str(name, "(Tensor(a!)[] self, Tensor[] end, ", rest, ") -> ()"));
  // Torch's fallbacks for conjugated and negated views cannot write to a list, so Pairs sees them.
  m.impl(name, c10::DispatchKey::Conjugate, torch::CppFunction::makeFallthrough());
  m.impl(name, c10::DispatchKey::Negative, torch::CppFunction::makeFallthrough());
}

template <class F>
void define_list_operator(torch::Library& m, const char* name, const char* rest, F update) {
  define_list_schema(m, name, rest);
  m.impl(name, on_cpu(update));
  m.impl(name, not_differentiable());
  m.impl(name, bumps_version());
}

template <class F>
void add_functional_form(torch::Library& m, const char* name, F functional) {
  m.impl(name, c10::DispatchKey::Functionalize, functional);
  // torch.jit.trace would drop a call that returns nothing.
  m.impl(name, c10::DispatchKey::Tracer, functional);
}

}  // namespace foreach_lerp_file

void define_foreach_lerp(torch::Library& m) {
  using namespace foreach_lerp_file;
  constexpr auto kUpdate = &Pairs::update_on_cpu;
  constexpr auto kFunctional = &Pairs::compute_then_copy;
  constexpr char kTensors[] = "Tensor[] weight, Tensor? seed";

  define_list_operator(m, "foreach_lerp_", "Scalar weight", with_number<kUpdate>);
  add_functional_form(m, "foreach_lerp_", with_number<kFunctional>);
  define_list_operator(m, "_lerp_pairs_", kTensors, with_tensors<kUpdate>);
  add_functional_form(m, "_lerp_pairs_", with_tensors<kFunctional>);
  // With no functional form, this one is not taken apart into a call for each pair. A whole model's
  // update then compiles several times faster.
  define_list_operator(m, "_lerp_pairs_whole_", kTensors, with_tensors<kUpdate>);

  for (const char* name : {"_foreach_lerp_", "_foreach_lerp_whole_"}) {
    define_list_schema(m, name, "Tensor[] weight, Tensor? seed, bool single");
    m.impl(name, c10::DispatchKey::CompositeImplicitAutograd, with_unused_flag);
  }

  define(m,
         "_stochastic_lerp(Tensor self, Tensor end, Tensor weight, Tensor seed, int stream) -> "
         "Tensor");
  m.impl("_stochastic_lerp", on_cpu(TORCH_FN(stochastic_lerp_cpu)));
  m.impl("_stochastic_lerp", not_differentiable());
}

}  // namespace myops
