#include "kernels/blend.h"

namespace plait {
namespace {

template <class In>
PLAIT_INLINE void blend_loop(const u8* a, const u8* b, double weight, u8* out, size_t count) {
  using Out = Blended<In>;
  const Out first = Out(weight), second = Out(1 - weight);
  if (weight == 1) {
    for (size_t i = 0; i < count; i++) store(out + i * sizeof(Out), Out(load<In>(a + i * sizeof(In))));
    return;
  }
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
  for (size_t i = 0; i < count; i++) {
    store(out + i * sizeof(Out), first * Out(load<In>(a + i * sizeof(In))) + second * Out(load<In>(b + i * sizeof(In))));
  }
}

#ifdef PLAIT_X86
template <class In>
PLAIT_AVX2 void blend_avx2(const u8* a, const u8* b, double weight, u8* out, size_t count) {
  blend_loop<In>(a, b, weight, out, count);
}
#endif

}  // namespace

template <class In>
void blend(const u8* a, const u8* b, double weight, u8* out, size_t count) {
#ifdef PLAIT_X86
  if (use_avx2()) return blend_avx2<In>(a, b, weight, out, count);
#endif
  blend_loop<In>(a, b, weight, out, count);
}

template void blend<float>(const u8*, const u8*, double, u8*, size_t);
template void blend<double>(const u8*, const u8*, double, u8*, size_t);
template void blend<u8>(const u8*, const u8*, double, u8*, size_t);

void Blend::run(Row& row) {
  const Value &a = row.in(0), &b = row.in(1);
  Type type = a.format.type;
  if (b.format.type != type || a.bytes.size != b.bytes.size) throw std::invalid_argument("the formats differ");
  Format format = a.format;
  if (type == Type::U8) format.type = Type::F32, format.item_bytes = 4, format.dtype = nullptr;
  auto kernel = type == Type::F32 ? blend<float> : type == Type::F64 ? blend<double> : blend<u8>;
  kernel(a.bytes.data, b.bytes.data, weights[row.number], row.make(format), a.bytes.size / a.format.item_bytes);
}

}  // namespace plait
