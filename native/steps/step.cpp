#include "steps/step.h"

namespace plait::augment {

Step random_apply(std::vector<Step> steps, double probability) {
  return {[=](Target& target, Draws draws) {
    if (!draws.chance(0, probability)) return;
    for (size_t step = 0; step < steps.size(); step++) steps[step].apply(target, draws.part(1 + step));
  }};
}

// An array inside a record may start at any address.
const u8* Workspace::values() { return uintptr_t(now.bytes.data) % now.format.item_bytes ? writable() : now.bytes.data; }

u8* Workspace::writable() {
  Bytes before = now.bytes;
  if (own_) return const_cast<u8*>(before.data);
  u8* to = next(now.format);
  return before.size ? static_cast<u8*>(std::memcpy(to, before.data, before.size)) : to;
}

// An array that has the batch's format is made there, since the steps that follow it may leave it where it is.
u8* Workspace::next(const Format& format) {
  u8 *place = row_.place(format), *to = place;
  if (!place || place == now.bytes.data) {
    if (row_.out.own.holds(now.bytes.data)) std::swap(row_.out.own, spare_);
    to = row_.out.own.reserve(format.bytes());
  }
  own_ = true;
  now = {{to, format.bytes()}, format, to == place, now.sample_rate};
  return to;
}

void Workspace::finish() { row_.give(now); }

}  // namespace plait::augment
