#include "runtime/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plait {
namespace {

template <class Action>
bool as_integer(Type type, Action action) {
  switch (type) {
    case Type::Bool: case Type::U8: return action(u8());
    case Type::U16: return action(u16());
    case Type::U32: return action(u32());
    case Type::U64: return action(u64());
    case Type::I8: return action(std::int8_t());
    case Type::I16: return action(std::int16_t());
    case Type::I32: return action(std::int32_t());
    case Type::I64: return action(i64());
    default: return false;
  }
}

// A float of 16 bits, of which so many are the fraction. Halves round to even.
u16 short_float(double value, int fraction) {
  int bias = (1 << (14 - fraction)) - 1;
  u32 sign = std::signbit(value) ? 0x8000 : 0, infinity = u32(2 * bias + 1) << fraction;
  if (!std::isfinite(value)) return u16(sign | infinity | (std::isnan(value) ? 1u << (fraction - 1) : 0));
  int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  // The leading one of the fraction carries into the exponent.
  u32 bits = (u32(exponent + bias - 1) << fraction) + u32(std::nearbyint(std::ldexp(std::abs(value), fraction - exponent)));
  return u16(sign | std::min(bits, infinity));
}

}  // namespace

bool store_number(Type type, double value, u8* to) {
  if (type == Type::F64) return store(to, value), true;
  if (type == Type::F32) return store(to, float(value)), true;
  if (type == Type::F16 || type == Type::BF16) return store(to, short_float(value, type == Type::F16 ? 10 : 7)), true;
  return as_integer(type, [&](auto zero) {
    using Limits = std::numeric_limits<decltype(zero)>;
    double past = type == Type::Bool ? 2 : std::ldexp(1, Limits::digits);
    return value >= double(Limits::min()) && value < past && value == std::floor(value) && (store(to, decltype(zero)(value)), true);
  });
}

std::optional<i64> load_integer(Type type, const u8* from) {
  std::optional<i64> found;
  as_integer(type, [&](auto zero) { return found = i64(load<decltype(zero)>(from)), true; });
  return type == Type::U64 && found < 0 ? INT64_MAX : found;
}

}  // namespace plait
