// The row program under contention, for the sanitizers: scratch, rows that only some steps have, and rows that wait or are tied.
#include <algorithm>

#include "harness.h"

using namespace plait;

constexpr size_t kRows = 300;
static const Format kPair{Type::I64, 8, 1, {2, 1, 1, 1}}, kTriple{Type::I64, 8, 1, {3, 1, 1, 1}};

static i64 first(const View& value) { return load<i64>(value.bytes.data); }

// Gives its row's number, in an array that is longer for every seventh row. It declines every fifth.
struct Numbering : Kernel {
  void run(Row& row) override {
    if (row.number % 5 == 0) return row.decline();
    const Format& format = row.number % 7 ? kPair : kTriple;
    std::fill_n(reinterpret_cast<i64*>(row.make(format)), format.shape[0], i64(row.number));
  }
  u64 cost(size_t rows, u64&) const override { return rows << 17; }
};

struct Doubling : Kernel {
  void run(Row& row) override {
    const Format& format = row.in(0).format;
    std::fill_n(reinterpret_cast<i64*>(row.make(format)), format.shape[0], 2 * first(row.in(0)));
  }
};

static void run_program() {
  std::vector<i64> even(kRows), batch(2 * kRows), halved(kRows), supplied(2 * kRows);
  for (size_t row = 0; row < kRows; row++) even[row] = row % 2 ? -1 : i64(row / 2);
  Numbering numbering;
  Doubling doubling;
  Program program(kRows);
  u32 numbers = program.add(numbering, {}), doubled = program.add(doubling, {numbers}), again = program.add(doubling, {doubled}, even.data());
  program.want(doubled, kRows, reinterpret_cast<u8*>(batch.data()), kPair);
  program.want(again, kRows / 2, reinterpret_cast<u8*>(halved.data()), kPair);

  program.pass(true)->run_to_end();
  REQUIRE(program.parked.size() == kRows / 5);
  for (auto& [row, values] : program.parked) {
    REQUIRE(values[numbers].state == Value::Declined && values[doubled].state == Value::Waiting);
    supplied[2 * row] = i64(row);
    static_cast<View&>(values[numbers]) = {{reinterpret_cast<u8*>(&supplied[2 * row]), 16}, kPair, true};
    values[numbers].state = Value::Supplied;
  }
  program.pass()->run_to_end();

  for (size_t row = 0; row < kRows; row++) {
    bool longer = row % 5 && row % 7 == 0;
    const Value& apart = program.steps[doubled].outputs[0].apart[row];
    REQUIRE((apart.state == Value::Ready) == longer && (longer ? first(apart) : batch[2 * row + 1]) == i64(2 * row));
    if (row % 2 == 0) REQUIRE((longer ? first(program.steps[again].outputs[0].apart[row / 2]) : halved[row]) == i64(4 * row));
  }
}

struct Adding : Kernel {
  void run(Row& row) override { std::fill_n(reinterpret_cast<i64*>(row.make(kPair)), 2, first(row.in(0)) + 1000 * first(row.in(1))); }
};

// Of each three rows, the last two are tied, and each adds the other's number to its own.
static void run_tied() {
  std::vector<u8> ties(kRows);
  std::vector<i64> rows(kRows), batch(2 * kRows), supplied(2 * kRows);
  for (size_t row = 0; row < kRows; row++) ties[row] = row % 3 == 1, rows[row] = row % 3 ? i64(row - row / 3 - 1) : -1;
  Numbering numbering;
  Tied tied;
  Adding adding;
  Program program(kRows);
  program.ties = ties.data();
  u32 numbers = program.add(numbering, {}), others = program.add(tied, {numbers}, rows.data());
  program.want(program.add(adding, {numbers, others}, rows.data()), kRows / 3 * 2, reinterpret_cast<u8*>(batch.data()), kPair);
  program.pass()->run_to_end();
  for (auto& [row, values] : program.parked) {
    if (values[numbers].state != Value::Declined) continue;
    supplied[2 * row] = i64(row);
    static_cast<View&>(values[numbers]) = {{reinterpret_cast<u8*>(&supplied[2 * row]), 16}, kPair, true};
    values[numbers].state = Value::Supplied;
  }
  program.pass()->run_to_end();
  for (size_t row = 0; row < kRows; row++) REQUIRE(rows[row] < 0 || batch[2 * size_t(rows[row])] == i64(row + 1000 * (ties[row] ? row + 1 : row - 1)));
}

int main() {
  for (int threads : {1, 4, 64}) {
    set_thread_count(threads);
    for (int round = 0; round < 20; round++) run_program(), run_tied();
  }
  std::puts("program: ok");
}
