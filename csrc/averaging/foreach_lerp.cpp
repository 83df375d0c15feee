// Updates of lists of pairs.
//
// - foreach_lerp_ is public. Its pairs have equal shapes, and its weight is a number.
// - _lerp_pairs_ is lerp_ on each pair, with tensor weights. A seed makes it round at random.
// - _lerp_pairs_whole_ is the same, but torch.compile keeps it as one call.
#include "overlap.h"
#include "rounding.h"

namespace myops {
namespace foreach_lerp_file {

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
    std::vector<Update> updates;
    for (size_t i = 0; i < self_.size(); ++i) {
      updates.push_back({&self_[i], {&end_[i], weight(i).tensor()}});
    }
    const auto conflicts = find_conflicts(updates);

    std::vector<std::pair<size_t, Tensor>> buffered;
    std::vector<Plan> plans;
    std::vector<Task> tasks;
    std::vector<StochasticParameters> keys(self_.size());
    plans.reserve(self_.size());
    for (size_t i = 0; i < self_.size(); ++i) {
      if (conflicts[i] || has_lazy_view(updates[i])) {
        buffered.emplace_back(i, result(i));
      } else if (is_stochastic(i)) {
        plans.push_back(stochastic_plan(self_[i], self_[i], end_[i], weight(i)));
        keys[i] = keys_of(*seed_, i);
        tasks.push_back(
            {.kernel = kStochasticKernel, .compute = at::kFloat, .parameters = &keys[i]});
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
      const Tensor seed = seed_->is_cpu() ? *seed_ : seed_->to(self_[i].device());
      return stochastic_lerp(self_[i], end_[i], *weight(i).tensor(), seed, i);
    }
    const at::Scalar* number = weight(i).number();
    return number ? myops::lerp(self_[i], end_[i], *number)
                  : myops::lerp(self_[i], end_[i], *weight(i).tensor());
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

template <class F>
void define_list_operator(torch::Library& m, const char* schema, F update) {
  const std::string name = define(m, schema);
  m.impl(name.c_str(), on_cpu(update));
  m.impl(name.c_str(), not_differentiable());
  m.impl(name.c_str(), bumps_version());
  // Torch's fallbacks for conjugated and negated views cannot write to a list, so Pairs sees them.
  m.impl(name.c_str(), c10::DispatchKey::Conjugate, torch::CppFunction::makeFallthrough());
  m.impl(name.c_str(), c10::DispatchKey::Negative, torch::CppFunction::makeFallthrough());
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

  define_list_operator(m, "foreach_lerp_(Tensor(a!)[] self, Tensor[] end, Scalar weight) -> ()",
                       with_number<kUpdate>);
  add_functional_form(m, "foreach_lerp_", with_number<kFunctional>);
  define_list_operator(
      m, "_lerp_pairs_(Tensor(a!)[] self, Tensor[] end, Tensor[] weight, Tensor? seed) -> ()",
      with_tensors<kUpdate>);
  add_functional_form(m, "_lerp_pairs_", with_tensors<kFunctional>);
  // With no functional form, this one is not taken apart into a call for each pair. A whole model's
  // update then compiles several times faster.
  define_list_operator(
      m, "_lerp_pairs_whole_(Tensor(a!)[] self, Tensor[] end, Tensor[] weight, Tensor? seed) -> ()",
      with_tensors<kUpdate>);
}

}  // namespace myops
