// The types that arrays have, and single numbers of any of them.
#pragma once

#include <optional>

#include "runtime/base.h"

namespace plait {

enum class Type : u8 { Other, U8, I64, F32, F64, Bool, I8, I16, I32, U16, U32, U64, F16, BF16 };

// Calls `action` with a zero of the C++ type, if that is one which kernels do arithmetic in, and says whether it is.
template <class Action>
bool as_arithmetic(Type type, Action action) {
  if (type == Type::U8) return action(u8()), true;
  if (type == Type::F32) return action(float()), true;
  return type == Type::F64 && (action(double()), true);
}

// Writes a number in this type. False if the type cannot hold it; floats may round.
bool store_number(Type type, double value, u8* to);
// Empty unless the type is one of integers. One beyond the range is given as the highest.
std::optional<i64> load_integer(Type type, const u8* from);

}  // namespace plait
