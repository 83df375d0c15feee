// The fit of one column, from its least and greatest value to a layer's state.
//
// The fit never sees the data. It asks for a pass with probe(), and takes the answer in advance(),
// until is_done(). So one pass serves every column, whether the data is a tensor, a stream of
// batches or spread over ranks. A ColumnFit is plain data, which a tensor holds between the calls.
#pragma once

#include "layer/kind.h"
#include "limits.h"
#include "search.h"

namespace myops::fit {

// What to do about a lambda that would lose data. torch_ops/_fit/columns.py has the same numbers.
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
  bool is_double;    // whether the results will be stored in float64, or else in float32
  double tolerance;  // see Search::advance
};

// What is known about a column beforehand. torch_ops/_fit/columns.py has the same order.
struct Facts {
  double low, high;  // low is the greater if the column has no values
  double shift;      // Box-Cox's lambda2
  Interval bounds;   // for lambda
  double noise;      // the relative rounding error of the values themselves
  Precision precision;
};

// A layer's state, which `Scaler` in torch_ops/nn/_scaler.py explains, and the fit's findings.
// torch_ops/_fit/columns.py has the same order.
struct Result {
  double lambda1, offset, scale, lambda2, floor, mean, std, low, high, span;
  // Each of these is 0 or 1. has_changed means that the data differed between two passes, and
  // bare_loses_data is BareLimit::loses_data at the most likely lambda within the bounds.
  double is_constant, has_changed, is_unconverged, bare_loses_data;
};

class ColumnFit {
 public:
  // `pilot` is null, or the finished fit of a sample of the rows, from which the search starts.
  ColumnFit(const Options& options, const Facts& facts, const ColumnFit* pilot);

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
  double bimodality(const Means& means) const;
  bool contradicts_the_range(const Means& means) const;

  void choose_shift(double margin);
  void ask_for_first_pass();
  void start_search(const Means& first);
  void continue_search(const Means& means);
  void settle_on(double lambda);
  void scale_box_cox();
  void scale_yeo_johnson();
  void standardize(const Means& means);

  Options options_;
  Facts facts_;
  // Yeo-Johnson of a column with no positive value is fitted as that of -x, with 2 - lambda. The
  // members then describe -x, except for result_.lambda1. probe() and result() convert them back.
  bool is_mirrored_;
  bool has_pilot_ = false;
  double pilot_lambda_ = 0, pilot_typical_ = 0;

  Stage stage_ = Stage::Done;
  Probe probe_;
  Logs logs_ = {};
  Search search_;
  int passes_ = 0;
  double noise_in_lambda_ = 0;
  double bimodality_ = 0;  // in the latest pass of the search
  bool is_two_valued_ = false;
  Result result_ = {};
};

}  // namespace myops::fit
