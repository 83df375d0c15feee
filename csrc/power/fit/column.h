// The fit of one column, from its least and greatest value to a layer's state.
//
// The fit never sees the data. It asks for a pass with probe(), and takes the answer in advance(),
// until is_done(). So one pass serves every column, whether the data is a tensor, a stream of
// batches or spread over ranks. A ColumnFit is plain data, which a tensor holds between the calls.
#pragma once

#include <optional>

#include "limits.h"
#include "search.h"

namespace myops::fit {

// torch_ops/_power/fit/request.py has the same enums, and the same order in each record of doubles.

// What to do about a lambda that would lose data.
enum class Limit {
  None = 0,
  KeepValues = 1,   // the output's floats must keep the values apart
  KeepAmounts = 2,  // also, a column that is mostly one value must not become nearly binary
};

// What all the columns of a fit share.
struct Options {
  Kind kind;
  bool chooses_shift;  // whether Box-Cox picks its own shift for data that is not positive
  bool standardize;
  Limit limit;
  Tails tails;
  bool nonnegative;  // whether the inverse is cut at 0 if the data has no negative value
  bool is_double;    // whether the results will be stored in float64, or else in float32
  std::optional<Precision>
      scipy_bounds_dtype;  // the dtype for which lambda keeps within SciPy's bounds
  Retreat retreat = Retreat::Nearest;
  bool is_pilot = false;  // A pilot is a rough fit of a sample of the rows.
};

// What is known about a column beforehand.
struct Facts {
  double low, high;  // low is the greater if the column has no values
  double shift;      // Box-Cox's lambda2
  Interval bounds;   // for lambda
  double noise;      // the relative rounding error of the values themselves
  Precision precision;
};

// A layer's state, with a damping of 1, and the fit's findings.
struct Result : State<double> {
  // Each of these is 0 or 1. has_changed means that the data differed between two passes, and
  // bare_loses_data is BareLimit::loses_data at the most likely lambda within the bounds.
  double is_constant, has_changed, is_out_of_range, bare_loses_data;
};

class ColumnFit {
 public:
  // The search starts from the result of the pilot, if there is one.
  ColumnFit(const Options& options, const Facts& facts, const ColumnFit* pilot = nullptr);

  bool is_done() const { return stage_ == Stage::Done; }
  Probe probe() const;
  void advance(const Means& means);
  Result result() const;

 private:
  enum class Stage { ChooseShift, FirstPass, Search, Standardize, Done };

  bool is_two_sided() const { return options_.kind == Kind::YeoJohnson && facts_.low < 0; }
  bool is_constant() const;
  double stored(double value) const { return options_.is_double ? value : float(value); }
  double unmirrored(double lambda) const { return is_mirrored_ ? 2 - lambda : lambda; }
  Probe centered(double lambda, double center) const;
  Logs logs_around(double c) const;
  double tolerance() const;
  bool contradicts_the_range(const Means& means) const;
  double bimodality(const Means& means) const;

  void choose_shift(double margin);
  void ask_for_first_pass();
  void start_search(const Means& first);
  void continue_search(const Means& means);
  void settle_on(double lambda);
  void scale_box_cox();
  void scale_yeo_johnson();
  void standardize(const Means& means);
  void place_tails(Result& result, Interval data) const;

  Options options_;
  Facts facts_;
  bool has_pilot_;
  // Yeo-Johnson of a column with no positive value is fitted as that of -x, with 2 - lambda. The
  // members then describe -x, except for result_.lambda1. probe() and result() convert them back.
  bool is_mirrored_;
  struct Start {
    double lambda, typical;
  };
  std::optional<Start> start_;  // what the pilot found

  Stage stage_ = Stage::Done;
  Probe probe_;
  Interval ends_ = {};  // the latest pass's outputs at the least and the greatest value
  Logs logs_ = {};
  Search search_;
  double noise_in_lambda_ = 0;
  double bimodality_ = 0;  // in the latest pass of the search
  bool is_two_valued_ = false;
  Result result_ = {};
};

}  // namespace myops::fit
