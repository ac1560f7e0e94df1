// Any bytes as an Example, and as a piece of one, against every form of column.
#include "harness.h"

using namespace plait;
using fuzz::column;

static Plan labels() {
  std::vector<Column> columns;
  for (const char* key : {"b", "i"}) {
    Column& made = columns.emplace_back(column(key, Form::Labels, Kind::None, 2));
    made.separator = "#";
    made.int_classes = {{-1, 0}, {3, 1}};
    made.text_classes.add("cat");
    made.text_class_numbers = {1};
  }
  return Plan(columns, false);
}

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  static const std::vector<Column> lists = {column("f", Form::List, Kind::Float, 1), column("i", Form::List, Kind::Int, 1),
                                            column("b", Form::List, Kind::Bytes, 1), column("a/rather/long/key", Form::List, Kind::Int, 2)};
  static const Plan plans[] = {
      Plan(lists, false),
      Plan(lists, true),
      Plan({column("f", Form::Fixed, Kind::Float, 1), column("i", Form::Fixed, Kind::Int, 3), column("b", Form::Fixed, Kind::Bytes, 1)}, false),
      Plan({column("b", Form::Raw, Kind::Bytes, 6), column("", Form::Fixed, Kind::Float, 2)}, false),
      Plan({column("b", Form::RawList, Kind::Bytes, 2)}, false),
      labels(),
      Plan({column("", Form::Integer, Kind::Bytes, 1)}, false, true),
      Plan({column("", Form::Real, Kind::Bytes, 1)}, false, true),
      Plan({column("", Form::RawList, Kind::Bytes, 2)}, false, true),
      Plan({column("", Form::Fixed, Kind::Float, 2)}, false, true),
      Plan({column("", Form::Fixed, Kind::Int, 2)}, false, true),
      Plan({column("", Form::List, Kind::Int, 1)}, false, false, true),
      Plan({column("", Form::List, Kind::Bytes, 1)}, false, false, true),
  };
  for (const Plan& plan : plans) fuzz::parse(plan, {data, size});
  for (const Column& list : lists) fuzz::cut(list, i64(list.count), {data, size}), fuzz::cut(list, Cutter::kWhole, {data, size});
  fuzz::cut(column("b", Form::Raw, Kind::Bytes, 6), 3, {data, size});
  fuzz::cut(column("b", Form::RawList, Kind::Bytes, 2), 2, {data, size});
  fuzz::survey({data, size});
  return 0;
}
