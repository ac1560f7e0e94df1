// Any bytes as a SequenceExample.
#include "harness.h"

using namespace plait;
using fuzz::column;

static Plan steps(size_t count, bool closed) {
  return Plan({column("i", Form::List, Kind::Int, 1), column("f", Form::Steps, Kind::Float, count), column("i", Form::Steps, Kind::Int, count),
               column("b", Form::Steps, Kind::Bytes, count)},
              closed);
}

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  static const Plan plans[] = {steps(0, false), steps(0, true), steps(1, false), steps(2, false)};
  for (const Plan& plan : plans) fuzz::parse(plan, {data, size});
  for (const Plan& plan : plans) {
    for (const Column& list : plan.columns) fuzz::cut(list, std::max<i64>(i64(list.count), 1), {data, size});
  }
  fuzz::survey({data, size});
  return 0;
}
