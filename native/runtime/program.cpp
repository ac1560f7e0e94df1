#include "runtime/program.h"

#include <algorithm>
#include <mutex>

#include "runtime/copy.h"

namespace plait {

Buffer Value::detach() {
  lasting = true;
  if (own.holds(bytes.data)) return std::move(own);
  Buffer copy(bytes.size);
  copy_row(copy.data(), bytes.data, bytes.size);
  bytes.data = copy.data();
  return copy;
}

u8* Row::make(const Format& format) {
  size_t size = format.bytes();
  bool direct = !step.outputs.empty() && step.outputs[0].fits(format);
  u8* to = direct ? step.outputs[0].batch + number * size : out.own.reserve(size);
  give({{to, size}, format, direct});
  return to;
}

namespace {

constexpr size_t kMostScratch = 1 << 20;  // that a thread keeps for one value between tasks

void write(Value& value, Output& output, size_t row) {
  if (output.fits(value.format)) {
    u8* to = output.batch + row * value.bytes.size;
    if (to != value.bytes.data) copy_row(to, value.bytes.data, value.bytes.size);
    return;
  }
  // An array is handed over with its memory. A string is copied later, and need only last.
  Value& kept = output.apart[row];
  if (!value.lasting || value.format.type != Type::Other || value.format.dtype) kept.own = value.detach();
  static_cast<View&>(kept) = value;
  kept.state = Value::Ready;
}

}  // namespace

class Program::Pass : public Job {
 public:
  Pass(Program& program, u64 cost, bool first, bool timed) : Job(program.rows, cost), program_(program), first_(first), timed_(timed) {}

 private:
  void run(size_t task, size_t begin, size_t end) override {
    if (!first_) {
      for (auto row = program_.parked.lower_bound(begin); row != program_.parked.end() && row->first < end; row++) {
        if (!row->second.empty() && run_row(task, row->first, row->second.data())) row->second.clear();
      }
      return;
    }
    thread_local std::vector<Value> scratch;
    std::vector<Value>& values = scratch;
    values.resize(std::max(values.size(), program_.steps.size()));
    for (const Step& step : program_.steps) begin_task(step, task, begin, end);
    for (size_t row = begin; row < end; row++) {
      if (PLAIT_LIKELY(run_row(task, row, values.data()))) continue;
      std::lock_guard lock(parking_);
      program_.parked[row] = std::exchange(values, std::vector<Value>(program_.steps.size()));
    }
    for (const Step& step : program_.steps) step.kernel->end(task);
    for (Value& value : values) {
      if (value.own.capacity() > kMostScratch) value.own = {};
    }
  }

  static void begin_task(const Step& step, size_t task, size_t begin, size_t end) {
    if (!step.rows) return step.kernel->begin(task, begin, end);
    auto runs = [](i64 number) { return number >= 0; };
    const i64* first = std::find_if(step.rows + begin, step.rows + end, runs);
    if (size_t count = size_t(std::count_if(first, step.rows + end, runs))) step.kernel->begin(task, size_t(*first), size_t(*first) + count);
  }

  // Whether the row is finished.
  PLAIT_INLINE bool run_row(size_t task, size_t row, Value* values) {
    auto missing = [&](u32 input) { return values[input].state > Value::Ready; };
    bool finished = true;
    Value* value = values;
    for (Step& step : program_.steps) {
      Value& out = *value++;
      i64 number = step.rows ? step.rows[row] : i64(row);
      if (first_) out.state = number < 0 ? Value::Absent : Value::Waiting;
      if (out.state <= Value::Ready) continue;
      if (out.state == Value::Supplied) {
        out.state = Value::Ready;
      } else if (out.state == Value::Waiting && (finished || std::none_of(step.inputs.begin(), step.inputs.end(), missing))) {
        out.state = Value::Ready;
        run_kernel({task, size_t(number), step, values, out});
      }
      if (out.state != Value::Ready) finished = false;
      else for (Output& output : step.outputs) write(out, output, size_t(number));
    }
    return finished;
  }

  PLAIT_INLINE void run_kernel(Row row) {
    using Clock = std::chrono::steady_clock;
    Clock::time_point began = timed_ ? Clock::now() : Clock::time_point();
    try {
      row.step.kernel->run(row);
    } catch (DataError& error) {
      if (error.kind == DataError::Parse) error.step = &row.out - row.values, error.record = i64(row.number);
      throw;
    }
    if (timed_) program_.nanoseconds[size_t(&row.out - row.values)] += u64(std::chrono::nanoseconds(Clock::now() - began).count());
  }

  void complete() override {
    for (size_t i = 0; first_ && i < program_.steps.size(); i++) program_.steps[i].kernel->complete();
  }

  Program& program_;
  const bool first_, timed_;
  std::mutex parking_;
};

u32 Program::add(Kernel& kernel, std::vector<u32> inputs, const i64* own_rows) {
  for (u32 input : inputs) steps.at(input);
  steps.push_back({&kernel, std::move(inputs), own_rows});
  return u32(steps.size() - 1);
}

size_t Program::want(u32 step, size_t count, u8* batch, const Format& format) {
  steps.at(step).demand = Kernel::kWhole;
  steps[step].outputs.push_back({batch, format, std::vector<Value>(count)});
  return steps[step].outputs.size() - 1;
}

std::unique_ptr<Job> Program::pass(bool timed) {
  bool first = nanoseconds.empty();
  u64 cost = 0, read = 0;
  for (Step& step : steps) cost += step.kernel->cost(rows, read);
  auto job = std::make_unique<Pass>(*this, cost, first, timed);
  nanoseconds = std::vector<std::atomic<u64>>(steps.size());
  for (auto step = steps.rbegin(); first && step != steps.rend(); step++) {
    step->kernel->prepare(job->tasks());
    for (size_t i = 0; i < step->inputs.size(); i++) steps[step->inputs[i]].demand += step->kernel->demand(i, step->demand);
  }
  return job;
}

void Program::verify() const {
  for (const Step& step : steps) step.kernel->verify();
}

}  // namespace plait
