// Record framing and resynchronising. Mutation cannot guess a checksum, so the input is a recipe for a file:
// sound records, bare headers and junk, in any order.
#include "formats/framing.h"

#include <algorithm>

#include "harness.h"

using namespace plait;

static std::vector<u8> build_file(Bytes recipe, size_t& leading_records) {
  std::vector<u8> file;
  bool sound = true;
  for (size_t at = 0; at + 2 <= recipe.size;) {
    u8 step = recipe.data[at] % 4, number = recipe.data[at + 1];
    Bytes body{recipe.data + at + 2, std::min<size_t>(step == 3 ? 0 : number, recipe.size - at - 2)};
    at += 2 + body.size;
    std::vector<u8> claimed(number), frame(number + kFrameOverhead);
    write_frame(step == 3 ? Bytes{claimed.data(), claimed.size()} : body, frame.data());
    if (step == 2) file.insert(file.end(), body.data, body.end());
    else file.insert(file.end(), frame.begin(), frame.begin() + (step == 3 ? kHeaderSize : body.size + kFrameOverhead));
    leading_records += sound &= step < 2;
  }
  return file;
}

static void read_all(const Spans& records) {
  Read read(records);
  Program program(records.size());
  program.add(read, {});
  program.pass()->run_to_end();
}

static void check(Bytes file, size_t leading_records) {
  SegmentPtr segment = memory_segment("fuzz", 0, {file});
  Scan walked = scan(*segment, 0, UINT64_MAX, UINT64_MAX);
  REQUIRE(walked.offsets.size() > leading_records && walked.offsets.back() <= file.size);
  REQUIRE(walked.fault || walked.needed || walked.offsets.back() == file.size);

  Salvage saved = salvage(*segment, 0, UINT64_MAX);
  REQUIRE(saved.starts.size() >= leading_records && saved.stop == file.size);
  Spans records;
  u64 covered = 0;
  for (Damage damage : saved.damage) covered += damage.size;
  for (size_t i = 0; i < saved.starts.size(); i++) {
    covered += saved.ends[i] - saved.starts[i];
    records.add(segment, {segment.get(), &kRecordFraming, saved.starts[i], saved.ends[i], i64(i)});
  }
  REQUIRE(covered == file.size);
  read_all(records);

  // An index that is wrong must be an error, not a stray read.
  for (size_t at = 0; at + 2 <= std::min<size_t>(file.size, 8); at += 2) {
    Spans wrong;
    wrong.add(segment, {segment.get(), &kRecordFraming, file.data[at], file.data[at + 1], 0});
    try {
      read_all(wrong);
    } catch (const DataError& error) {
      REQUIRE(error.kind == DataError::Loss);
    }
  }
}

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  size_t leading_records = 0;
  std::vector<u8> file = build_file({data, size}, leading_records);
  check({file.data(), file.size()}, leading_records);
  check({data, size}, 0);
  return 0;
}
