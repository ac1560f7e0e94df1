// Parsing so many lists that the job's last task shares their joining with idle threads, for the sanitizers.
#include <numeric>

#include "harness.h"

using namespace plait;

constexpr size_t kRows = 20000;
static const char* const kKeys[] = {"a", "b", "c"};

// Over all the rows, the lists of each key count up from 0.
static std::vector<i64> splits_of(size_t key) {
  std::vector<i64> splits{0};
  for (size_t row = 0; row < kRows; row++) splits.push_back(splits.back() + i64((row + key) % 9));
  return splits;
}

static std::vector<std::string> examples() {
  std::vector<std::string> maps(kRows), records(kRows);
  for (size_t key = 0; key < std::size(kKeys); key++) {
    std::vector<i64> splits = splits_of(key), values(size_t(splits.back()));
    std::iota(values.begin(), values.end(), 0);
    for (size_t row = 0; row < kRows; row++) put_entry(maps[row], kKeys[key], int_feature(values.data() + splits[row], size_t(splits[row + 1] - splits[row])));
  }
  for (size_t row = 0; row < kRows; row++) {
    put_entry(maps[row], "name", bytes_feature({bytes_of(std::to_string(row))}));
    wire::put_delimited(records[row], kContextField, maps[row]);
  }
  return records;
}

struct Parsing {
  Parsing(const Plan& plan, const std::vector<View>& records) : given(records), parse(plan) {
    program.add(parse, {program.add(given, {})});
    for (size_t column = 0; column < plan.columns.size(); column++) parse.want(column, nullptr);
    (job = program.pass())->submit();
  }

  void check() {
    while (!job->wait(std::chrono::milliseconds(1))) {
    }
    job->rethrow();
    for (size_t key = 0; key < std::size(kKeys); key++) {
      const Joined& found = parse.joined[key];
      std::vector<i64> splits = splits_of(key);
      REQUIRE(!std::memcmp(found.row_splits.data(), splits.data(), 8 * splits.size()) && found.number_bytes == 8 * size_t(splits.back()));
      for (i64 value = 0; value < splits.back(); value++) REQUIRE(load<i64>(found.numbers.data() + 8 * value) == value);
    }
    const Growing<Bytes>& names = parse.joined.back().strings;
    for (size_t row = 0; row < kRows; row++) REQUIRE(names.size() == kRows && names[row].text() == std::to_string(row));
  }

  Given given;
  Parse parse;
  Program program{kRows};
  std::unique_ptr<Job> job;
};

int main() {
  std::vector<Column> columns;
  for (const char* key : kKeys) columns.push_back(fuzz::column(key, Form::List, Kind::Int, 1));
  columns.push_back(fuzz::column("name", Form::List, Kind::Bytes, 1));
  const Plan plan(columns, false);
  const std::vector<std::string> records = examples();
  std::vector<View> views;
  for (const std::string& record : records) views.push_back({bytes_of(record), {}, true});
  for (int threads : {1, 4, 64}) {
    set_thread_count(threads);
    for (int round = 0; round < 3; round++) {
      Parsing first(plan, views), second(plan, views);
      second.check(), first.check();
    }
  }
  std::puts("parse: ok");
}
