// Any bytes as a WAV file: decoded whole, and an excerpt of it, which must be the same samples.
#include "formats/wav.h"

#include <algorithm>

#include "harness.h"
#include "kernels/sounds.h"
#include "steps/augment.h"

using namespace plait;

// Empty if the file is declined.
static std::string decoded(Bytes file, bool mono, const augment::Recipe* recipe) {
  u64 key = file.size;
  Given given({{file, {}, true}});
  DecodeWav decoding(0, 768000, mono);
  std::optional<augment::Augment> cutting;
  Program program(1);
  u32 last = program.add(decoding, {program.add(given, {})});
  if (recipe) last = program.add(cutting.emplace(*recipe, &key, std::nullopt, augment::Axes{}, false), {last});
  program.want(last, 1, nullptr, {});
  program.pass()->run_to_end();
  const std::vector<Value>& made = program.steps[last].outputs[0].apart;
  return made.empty() ? "" : std::string(made[0].bytes.text());
}

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  auto peek = [&](u64 offset, size_t count) { return offset < size ? Bytes{data + offset, std::min<size_t>(count, size - offset)} : Bytes{}; };
  std::optional<WavLayout> layout = find_wav(peek, size);
  REQUIRE(!layout || !layout->width || layout->cut || layout->start + layout->length <= size);
  static const augment::Recipe excerpt{{augment::random_excerpt(3)}};
  for (bool mono : {false, true}) {
    std::string whole = decoded({data, size}, mono, nullptr), part = decoded({data, size}, mono, &excerpt);
    // The sum of two NaNs may be either of them.
    if (!mono || (layout && layout->kind != WavLayout::kFloat)) REQUIRE(whole.size() < part.size() ? !part.compare(0, whole.size(), whole) : whole.find(part) != whole.npos);
  }
  return 0;
}
