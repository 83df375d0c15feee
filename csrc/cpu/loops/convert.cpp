#include <complex>

#include "copy.h"
#include "cpu/simd/vec.h"

namespace myops {
namespace {

using ComplexFloat = std::complex<float>;
using ComplexDouble = std::complex<double>;

// A bool tensor may hold any byte, and reading one other than 0 or 1 as a C++ bool is undefined.
struct Flag {
  uint8_t byte;
  operator int() const { return byte != 0; }
};

template <class T>
constexpr bool kIsShort = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class T>
constexpr bool kIsComplex = std::is_same_v<T, ComplexFloat> || std::is_same_v<T, ComplexDouble>;

template <class To, class From>
void convert_as(char* target, const char* source, int64_t count) {
  int64_t i = 0;
  if constexpr ((kIsShort<To> && std::is_same_v<From, float>) ||
                (kIsShort<From> && std::is_same_v<To, float>)) {
    using V = Vec<float, 2>;
    for (; i + V::kSize <= count; i += V::kSize) {
      V::load<From>(source, i).template store<To>(target, i);
    }
  }
  using Value = std::conditional_t<kIsShort<From> || std::is_same_v<From, Flag>, float, From>;
  for (; i < count; ++i) {
    reinterpret_cast<To*>(target)[i] = To(Value(reinterpret_cast<const From*>(source)[i]));
  }
}

template <class To>
void convert_to(char* target, const char* source, ScalarType from, int64_t count) {
  const auto run = [&]<class From>(From) {
    // Pairs that cannot occur are not compiled: only a floating result is narrowed to 16 bits, and
    // a complex value never becomes a real one.
    if constexpr (kIsShort<To> ? std::is_floating_point_v<From>
                               : kIsComplex<To> || !kIsComplex<From>) {
      convert_as<To, From>(target, source, count);
    }
  };
  switch (from) {
      // clang-format off
    case ScalarType::Bool: return run(Flag());
    case ScalarType::Byte: return run(uint8_t());
    case ScalarType::Char: return run(int8_t());
    case ScalarType::Short: return run(int16_t());
    case ScalarType::Int: return run(int32_t());
    case ScalarType::Long: return run(int64_t());
    case ScalarType::UInt16: return run(uint16_t());
    case ScalarType::UInt32: return run(uint32_t());
    case ScalarType::UInt64: return run(uint64_t());
    case ScalarType::Half: return run(Half());
    case ScalarType::BFloat16: return run(BFloat16());
    case ScalarType::Float: return run(float());
    case ScalarType::Double: return run(double());
    case ScalarType::ComplexFloat: return run(ComplexFloat());
    default: return run(ComplexDouble());
      // clang-format on
  }
}

}  // namespace

void convert(char* target, ScalarType to, const char* source, ScalarType from, int64_t count) {
  switch (to) {
      // clang-format off
    case ScalarType::Half: return convert_to<Half>(target, source, from, count);
    case ScalarType::BFloat16: return convert_to<BFloat16>(target, source, from, count);
    case ScalarType::Float: return convert_to<float>(target, source, from, count);
    case ScalarType::Double: return convert_to<double>(target, source, from, count);
    case ScalarType::ComplexFloat: return convert_to<ComplexFloat>(target, source, from, count);
    default: return convert_to<ComplexDouble>(target, source, from, count);
      // clang-format on
  }
}

}  // namespace myops
