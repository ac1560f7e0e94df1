// What the parser fuzzers share: running a plan over one record, and checking what comes out.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "formats/cutter.h"
#include "formats/framing.h"
#include "formats/survey.h"
#include "kernels/inputs.h"
#include "kernels/parse.h"

#define REQUIRE(condition) ((condition) ? void() : (std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), std::abort()))

namespace plait::fuzz {

inline Column column(std::string key, Form form, Kind kind, size_t count) {
  Column made;
  made.key = std::move(key);
  made.form = form;
  made.kind = kind;
  made.count = count;
  made.required = false;
  if (made.dense() && form != Form::Labels) made.fallback = {std::string(made.row_bytes(), 0)};
  if (form == Form::Fixed && kind == Kind::Bytes) made.fallback.assign(count, "none");
  return made;
}

// Parses the record and reads every byte of the result, so that the sanitizers see any stray pointer.
inline void parse(const Plan& plan, Bytes record) {
  Given records({{record, {}, true}, {record, {}, true}});
  Parse parser(plan);
  Program program(2);
  program.add(parser, {program.add(records, {})});
  std::vector<std::vector<u8>> dense;
  std::vector<u8*> bases;
  for (const Column& wanted : plan.columns) {
    dense.emplace_back(wanted.dense() ? 2 * wanted.row_bytes() : 0);
    bases.push_back(wanted.dense() ? dense.back().data() : nullptr);
    parser.want(bases.size() - 1, bases.back());
  }
  try {
    program.pass()->run_to_end();
  } catch (const DataError& error) {
    REQUIRE(error.record == 0);
    return;
  }
  for (size_t i = 0; i < plan.columns.size(); i++) {
    const Column& wanted = plan.columns[i];
    if (wanted.dense()) {
      REQUIRE(!std::memcmp(bases[i], bases[i] + wanted.row_bytes(), wanted.row_bytes()));
      continue;
    }
    const Joined& found = parser.joined[i];
    auto* rows = reinterpret_cast<const i64*>(found.row_splits.data());
    REQUIRE(rows[0] == 0 && rows[2] == 2 * rows[1]);
    i64 values = wanted.form == Form::Steps ? reinterpret_cast<const i64*>(found.step_splits.data())[rows[2]] : rows[2];
    REQUIRE(size_t(values) == (wanted.strings() ? found.strings.size() : found.number_bytes / wanted.item_bytes()));
    for (size_t at = 0, half = found.strings.size() / 2; at < half; at++) REQUIRE(found.strings[at].text() == found.strings[at + half].text());
  }
}

// Cuts the record into steps of `count` values. Its pieces must lie in it in order, apart, and each under its seal.
inline void cut(const Column& wanted, i64 count, Bytes record) {
  Plan plan({wanted}, false);
  Cutter cutter(plan, {count});
  try {
    cutter.add(record, 0, 7);
  } catch (const DataError&) {
    return;
  }
  size_t pieces = count == Cutter::kWhole ? 1 : size_t(cutter.steps[0] * (wanted.strings() ? count : 1));
  REQUIRE(cutter.starts.size() == (cutter.scattered[0] ? 0 : pieces));
  for (size_t i = 0; i < cutter.starts.size(); i++) {
    REQUIRE((!i || cutter.ends[i - 1] <= cutter.starts[i]) && cutter.starts[i] <= cutter.ends[i] && cutter.ends[i] <= record.size);
    Bytes piece{record.data + cutter.starts[i], cutter.ends[i] - cutter.starts[i]};
    REQUIRE(cutter.seals[i] >> 32 == 7 && !kPieceFraming.open(piece, u32(cutter.seals[i])));
  }
}

inline void survey(Bytes record) {
  SegmentPtr segment = memory_segment("fuzz", 0, {record});
  Spans records;
  records.add(segment, {segment.get(), nullptr, 0, record.size, 0});
  SurveyJob job(records);
  job.run_to_end();
  REQUIRE(job.survey.records == 1);
}

}  // namespace plait::fuzz
