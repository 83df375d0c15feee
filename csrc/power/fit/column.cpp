#include "column.h"

#include <array>
#include <bit>

#include "knots.h"

namespace myops::fit {
namespace {

// The least x + shift of a shifted column is at least kLeastMargin times the shift, so that it
// keeps several bits when the shift is rounded. The clamp on t is at least kLeastFloor times the
// shift, which is below that margin but above the rounding error of the sum.
constexpr double kLeastMargin = 0x1p-16, kLeastFloor = 0x1p-20;
constexpr double kUsualFloor = 1e-6;  // box_cox's default eps
// A two-sided column is measured from 0, with no anchor (see layer/kernels/table.cpp), while
// log(t^power) stays below this. Beyond it, float32 would come near to overflow.
constexpr double kGreatestPlainExponent = 30;

}  // namespace

ColumnFit::ColumnFit(const Options& options, const Facts& facts, const ColumnFit* pilot)
    : options_(options), facts_(facts), has_pilot_(pilot) {
  const bool is_empty = facts.low > facts.high;
  if (is_empty) {
    facts_.low = facts_.high = 0;
  }
  if (options.scipy_bounds_dtype) {
    const Interval range = {facts_.low, facts_.high};
    facts_.bounds =
        scipy_bounds(options.kind, range, *options.scipy_bounds_dtype).within(facts.bounds);
  }
  is_mirrored_ = options.kind == Kind::YeoJohnson && facts_.low < 0 && facts_.high <= 0;
  if (is_mirrored_) {
    facts_.low = -facts.high;
    facts_.high = -facts.low;
    facts_.bounds = facts_.bounds.mirrored();
  }
  if (options.kind == Kind::YeoJohnson) {
    facts_.shift = 1;
  }
  result_.is_constant = is_constant();
  if (pilot && !pilot->result_.is_constant && !pilot->result_.has_changed) {
    start_ = {pilot->search_.lambda(), pilot->logs_.typical};
  }

  if (options.chooses_shift && facts_.low <= 0) {
    if (!result_.is_constant) {
      // The shift follows from the geometric mean of x - low, so this pass asks for log(x - low).
      // Values equal to the least have no logarithm, and are left out.
      stage_ = Stage::ChooseShift;
      probe_ = {.offset = facts_.low};
      return;
    }
    choose_shift(/*margin=*/facts_.low < 0 ? -facts_.low : 1);  // Only 0 has no size of its own.
  }
  ask_for_first_pass();
  // No pass can tell anything about an empty column, so it is answered as if it held one zero.
  while (is_empty && !is_done()) {
    advance({.count = 1});
  }
}

Probe ColumnFit::probe() const {
  Probe probe = probe_;
  if (is_mirrored_) {
    probe.offset = -probe.offset;
    probe.slope = -probe.slope;
  }
  return probe;
}

void ColumnFit::advance(const Means& means) {
  ends_ = {probe_.output_at(facts_.low), probe_.output_at(facts_.high)};
  if (contradicts_the_range(means)) {
    result_.has_changed = true;
    stage_ = Stage::Done;
  }
  switch (stage_) {
    case Stage::ChooseShift:
      choose_shift(/*margin=*/std::exp(means.c) / 4);
      return ask_for_first_pass();
    case Stage::FirstPass:
      return start_search(means);
    case Stage::Search:
      return continue_search(means);
    case Stage::Standardize:
      return standardize(means);
    case Stage::Done:
      return;
  }
}

// Whether the values differ by no more than their own rounding, or than the state could resolve.
bool ColumnFit::is_constant() const {
  const double spread = facts_.high - facts_.low;
  const double size = std::max(std::abs(facts_.low), std::abs(facts_.high));
  const double epsilon = precision_for(options_.is_double).epsilon;
  // A spread of 1 or more, as in timestamps, is taken to be real. The state resolves it to about
  // epsilon^2 of the size, because the offset and the mean each hold one float's digits.
  const double resolution = spread >= 1 ? 256 * epsilon * epsilon : 2 * epsilon;
  return spread <= size * std::max(resolution, 2 * facts_.noise);
}

// Returns the probe for t = (x + shift) / (center + shift). Dividing by a constant does not move
// the likelihood's maximum, and it keeps t near 1, so that its powers do not overflow.
Probe ColumnFit::centered(double lambda, double center) const {
  if (is_two_sided()) {
    return {.shift = 1, .power = lambda, .is_two_sided = true};
  }
  const double scale = center + facts_.shift;
  // Where the values are close together, subtracting the center first keeps their digits.
  const bool is_narrow = facts_.low + facts_.shift > scale / 2;
  return {is_narrow ? center : -facts_.shift, 1 / scale, is_narrow ? 1.0 : 0.0, lambda};
}

// Describes the column's logarithms, given that their mean under the present probe is c.
Logs ColumnFit::logs_around(double c) const {
  const double typical = std::clamp(probe_.input_at(c), facts_.low, facts_.high);
  const double mean = is_two_sided()      ? c
                      : facts_.shift == 1 ? std::log1p(typical)
                                          : std::log(typical + facts_.shift);
  return {typical, mean, c - probe_.log_at(facts_.low), probe_.log_at(facts_.high) - c};
}

// The error that the search may leave in lambda. After a pilot the table is long, so a pass is
// costly, and lambda's standard error is far above this.
double ColumnFit::tolerance() const {
  if (options_.is_pilot) {
    return 1e-2;
  }
  if (has_pilot_) {
    return 5e-6;
  }
  return options_.is_double ? 1e-9 : 1e-7;
}

// Returns the outputs' variance as a share of the Bhatia-Davis bound, (mean - least) (greatest -
// mean). That is 1 for a column of just two values, and less for any other.
double ColumnFit::bimodality(const Means& means) const {
  return means.variance() / ((means.y - ends_.low) * (ends_.high - means.y));
}

// Whether this pass saw other data than the pass that found the range. If n values include both
// ends of a range, their variance is between 2 / n and 1 times that of the two ends alone.
bool ColumnFit::contradicts_the_range(const Means& means) const {
  if (means.count == 0) {
    return true;
  }
  if (stage_ == Stage::ChooseShift) {
    return false;  // Under this probe the least value has no logarithm.
  }
  const auto [least, greatest] = ends_;
  const double of_ends = (greatest - least) * (greatest - least) / 4;
  // A loader that drops a few rows may miss the bounds by a little, and rounding blurs them.
  constexpr double kLeeway = 100;
  const double rounding = 1e-12 * (least * least + greatest * greatest) + 1e-30;
  return means.variance() > kLeeway * of_ends + rounding ||
         2 * of_ends / means.count > kLeeway * means.variance() + rounding;
}

// Box-Cox needs positive input, so the least value is shifted to `margin`.
void ColumnFit::choose_shift(double margin) {
  facts_.shift = std::max(margin, std::abs(facts_.low) * kLeastMargin) - facts_.low;
}

// Without a pilot the search starts at lambda 0, the logarithm, or for a two-sided column at lambda
// 1, the identity.
void ColumnFit::ask_for_first_pass() {
  const double least = facts_.low + facts_.shift, greatest = facts_.high + facts_.shift;
  const double middle = is_two_sided() || greatest < 2 * least
                            ? facts_.low / 2 + facts_.high / 2
                            : std::sqrt(least) * std::sqrt(greatest) - facts_.shift;
  probe_ = centered(is_two_sided() ? 1 : 0, start_ ? start_->typical : middle);
  if (start_) {
    probe_.power = summable_lambdas(logs_around(0), is_two_sided()).clamp(start_->lambda);
  }
  stage_ = Stage::FirstPass;
}

void ColumnFit::start_search(const Means& first) {
  // A sample's lambda may be so extreme that the column seems to have just two values.
  if (start_ && !(bimodality(first) < 0.99)) {
    start_.reset();
    return ask_for_first_pass();
  }
  logs_ = logs_around(first.c);
  if (!(logs_.below > 0 && logs_.above > 0)) {
    result_.is_constant = true;  // the logarithms cannot tell the values apart
  }
  if (result_.is_constant) {
    return settle_on(1);
  }
  is_two_valued_ = bimodality(first) > 1 - 1e-6;
  search_ = Search(probe_.power, first.count, logs_, is_two_sided(), facts_.bounds);
  continue_search(first);
}

void ColumnFit::continue_search(const Means& means) {
  // If the mean logarithm has moved, this pass saw different rows, as from a loader that samples. A
  // step smaller than the standard error of lambda then gains nothing.
  const double spread = logs_.spread();
  const double drift = std::abs(means.c - probe_.log_at(logs_.typical));
  const double size = std::abs(is_two_sided() ? logs_.mean : logs_.typical * probe_.slope);
  if (drift > 1e-9 * spread + 1e-14 * size) {  // more than rounding explains
    noise_in_lambda_ = 4 / (spread * std::sqrt(means.count));
  }
  bimodality_ = bimodality(means);
  if (search_.advance(means, tolerance(), noise_in_lambda_)) {
    return settle_on(search_.lambda());
  }
  probe_ = centered(search_.lambda(), logs_.typical);
  stage_ = Stage::Search;
}

// Limits the lambda, and chooses the entries of the state that need no further pass.
void ColumnFit::settle_on(double lambda) {
  lambda = facts_.bounds.clamp(lambda);
  if (options_.standardize) {
    if (options_.limit != Limit::None && !result_.is_constant) {
      // Only outputs that nearly all lie at the two ends come this close to a bimodality of 1.
      const bool is_flag_like = options_.limit == Limit::KeepAmounts && bimodality_ > 0.98;
      const StandardizedLimit limit(logs_, is_two_sided(), facts_.precision, is_flag_like);
      lambda = limit.apply(lambda, options_.retreat);
    }
  } else if (!result_.is_constant) {
    const BareLimit limit(logs_, is_two_sided(), facts_.precision, is_two_valued_);
    result_.bare_loses_data = limit.loses_data(lambda);
    if (result_.bare_loses_data && options_.limit != Limit::None) {
      lambda = limit.apply(lambda, /*neutral=*/options_.kind == Kind::BoxCox ? 0 : 1);
    }
  }
  // Each entry is rounded as it will be stored before the next is derived from it.
  result_.lambda1 = stored(unmirrored(facts_.bounds.clamp(lambda)));
  result_.scale = result_.std = 1;
  result_.lambda2 = stored(facts_.shift);
  if (!options_.standardize) {
    stage_ = Stage::Done;
    return;
  }
  options_.kind == Kind::BoxCox ? scale_box_cox() : scale_yeo_johnson();
  const double power = unmirrored(result_.lambda1);
  probe_ = is_two_sided() ? centered(power, 0)
                          : Probe{result_.offset, 1 / result_.scale, result_.lambda2, power};
  stage_ = Stage::Standardize;
}

// The layer computes t = (x - offset) / scale + lambda2, which is 1 at the geometric mean. The
// division's rounding error grows with |x - offset|, so the offset is put where the values lie
// closest together.
void ColumnFit::scale_box_cox() {
  result_.scale = stored(logs_.typical + facts_.shift);
  if (logs_.below < std::numbers::ln2) {  // then subtracting the geometric mean is exact
    result_.offset = stored(result_.scale - facts_.shift);
  } else if (logs_.typical < facts_.low / 2) {  // the values crowd at a negative least one
    result_.offset = stored(facts_.low);
  }
  result_.lambda2 = stored((result_.offset + facts_.shift) / result_.scale);
}

// Chooses the same entries for Yeo-Johnson's t = (1 + |x|) / (1 + |anchor|), where the anchor is
// the typical value.
void ColumnFit::scale_yeo_johnson() {
  const double side = logs_.typical < 0 ? -1 : 1, lambda = unmirrored(result_.lambda1);
  if (is_two_sided()) {
    const double exponent =
        side > 0 ? lambda * (logs_.mean + logs_.above) : (lambda - 2) * (logs_.mean - logs_.below);
    if (exponent < kGreatestPlainExponent) {
      return;
    }
  }
  result_.scale = stored(1 + std::abs(logs_.typical));
  if (!is_two_sided() && logs_.below < std::numbers::ln2) {
    result_.anchor = result_.offset = stored(logs_.typical);
  } else {
    result_.anchor = stored(side * (result_.scale - 1));
    result_.lambda2 = stored(1 / result_.scale);
  }
}

void ColumnFit::standardize(const Means& means) {
  stage_ = Stage::Done;
  result_.mean = means.y;
  if (result_.is_constant) {
    result_.std = kConstantSpread;
    result_.span = kConstantSpan;
    return;
  }
  result_.std = std::sqrt(means.variance());
  result_.span = (ends_.high - ends_.low) / result_.std;
  if (is_two_sided()) {
    // The pass summed yeo_johnson(x), but the layer computes (yeo_johnson(x) - yeo_johnson(anchor))
    // / scale^power. So the mean and std are converted.
    const double log_of_anchor = std::copysign(std::log(result_.scale), result_.anchor);
    const double power = result_.anchor < 0 ? 2 - probe_.power : probe_.power;
    const double shrinkage = std::pow(result_.scale, -power);
    result_.mean = (means.y - two_sided_power_of_log(log_of_anchor, probe_.power)) * shrinkage;
    result_.std *= shrinkage;
  }
}

Result ColumnFit::result() const {
  Result result = result_;
  const double size = std::abs(result.lambda2);
  if (options_.kind == Kind::BoxCox) {
    const double least = (facts_.low - result.offset) / result.scale + size;
    result.floor = std::max(std::min(least / 2, kUsualFloor), size * kLeastFloor) - size;
  } else {  // only rounding could take t to 0
    result.floor = -size * (1 - precision_for(options_.is_double).epsilon);
  }

  Interval data = {facts_.low, facts_.high};
  if (is_mirrored_) {
    data = {-facts_.high, -facts_.low};
    result.offset = -result.offset;
    result.anchor = -result.anchor;
    result.mean = -result.mean;
  }
  result.nonnegative = options_.nonnegative && data.low >= 0;
  result.damping = 1;
  place_tails(result, {data.low - result.offset, data.high - result.offset});

  const auto entries = std::bit_cast<std::array<double, kEntryCount>>(State<double>(result));
  const auto is_finite = [this](double entry) { return std::isfinite(stored(entry)); };
  result.is_out_of_range = !(std::ranges::all_of(entries, is_finite) && stored(result.std) > 0);
  return result;
}

// `data` is the column's range, less the offset.
void ColumnFit::place_tails(Result& result, Interval data) const {
  const double padding = result.is_constant ? kConstantSpread * result.scale : 0;
  result.low = data.low - padding;
  result.high = data.high + padding;
  if (!options_.standardize) {
    return;
  }
  result.has_tails = options_.tails != Tails::None;
  result.is_clipped = options_.tails == Tails::Flat;
  Interval knots = data;
  if (options_.tails == Tails::Tangent) {
    knots = {result.low, result.high};
  } else if (options_.tails != Tails::Flat) {
    knots =
        Knots(options_.kind, result, precision_for(options_.is_double).greatest).near_the_data();
  }
  result.low_knot = knots.low;
  result.high_knot = knots.high;
}

}  // namespace myops::fit
