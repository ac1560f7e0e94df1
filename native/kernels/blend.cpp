#include "kernels/blend.h"

#include <algorithm>

#include "runtime/copy.h"
#include "runtime/vectors.h"

namespace plait {

template <class In>
void blend(const u8* a, const u8* b, double weight, u8* out, size_t count) {
  using Out = Blended<In>;
  vectorised([=, first = Out(weight), second = Out(1 - weight)] {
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
  });
}

template void blend<float>(const u8*, const u8*, double, u8*, size_t);
template void blend<double>(const u8*, const u8*, double, u8*, size_t);
template void blend<u8>(const u8*, const u8*, double, u8*, size_t);

void Blend::run(Row& row) {
  const Value &a = row.in(0), *b = &a;
  for (size_t input = 1; input < row.step.inputs.size(); input++) b = row.in(input).state == Value::Ready ? &row.in(input) : b;
  Type type = a.format.type;
  if (b->format.type != type || a.bytes.size != b->bytes.size) throw std::invalid_argument("the formats differ");
  Format format = a.format;
  if (type == Type::U8) format.type = Type::F32, format.item_bytes = 4, format.dtype = nullptr;
  auto kernel = type == Type::F32 ? blend<float> : type == Type::F64 ? blend<double> : blend<u8>;
  u8* to = row.make(format);
  row.out.sample_rate = a.sample_rate && b->sample_rate && a.sample_rate != b->sample_rate ? kMixedRates : std::max(a.sample_rate, b->sample_rate);
  std::optional<FarWriter> far;
  if (row.out.lasting && format.bytes() >= FarWriter::kLeastRow) far.emplace(to);
  size_t done = 0, length = cuts.width * cuts.channels, in = a.format.item_bytes, out = format.item_bytes;
  auto take_until = [&](const Value& from, size_t end, double weight = 1) {
    auto make = [&](size_t skipped, u8* place, size_t size) {
      size_t at = (done + skipped / out) * in;
      kernel(from.bytes.data + at, b->bytes.data + at, weight, place, size / out);
    };
    far ? far->write((end - done) * out, make) : make(0, to + done * out, (end - done) * out);
    done = end;
  };
  Window window = cuts.windows ? cuts.windows[row.number] : Window{};
  if (!window.height || !window.width) return take_until(a, format.items(), weights[row.number]);
  if (format.items() % (cuts.height * length)) throw std::invalid_argument("the leaf does not have the windows' size");
  for (size_t plane = 0; plane < format.items(); plane += cuts.height * length) {
    for (size_t y = size_t(window.top); y < size_t(window.top + window.height); y++) {
      take_until(a, plane + y * length + size_t(window.left) * cuts.channels);
      take_until(*b, done + size_t(window.width) * cuts.channels);
    }
  }
  take_until(a, format.items());
}

void OneHot::run(Row& row) {
  const Value& labels = row.in(0);
  Format format = labels.format;
  size_t count = format.items(), size = format.item_bytes;
  if (format.rank == Format::kMaxRank) throw std::invalid_argument("the labels have too many axes");
  format.shape[format.rank++] = depth, format.type = Type::F32, format.item_bytes = 4, format.dtype = nullptr;
  float *to = reinterpret_cast<float*>(row.make(format)), others = float(smoothing / double(depth));
  std::fill_n(to, format.items(), others);
  for (size_t i = 0; i < count; i++) {
    std::optional<i64> label = load_integer(labels.format.type, labels.bytes.data + i * size);
    if (!label || *label < 0 || *label >= depth) throw DataError(DataError::Parse, label ? std::to_string(*label) : "something other than an integer");
    to[i * size_t(depth) + size_t(*label)] = float(1 - smoothing + smoothing / double(depth));
  }
}

}  // namespace plait
