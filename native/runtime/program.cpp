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

void Output::adopt(const Format& first) {
  constexpr size_t kMostRowBytes = 1 << 20, kMostBytes = 1 << 30;
  size_t size = first.bytes();
  if (first.type == Type::Other || !first.rank || count < 2 || !size || size > kMostRowBytes || count * size > kMostBytes) return;
  batch = own_batch.reserve(count * size), format = first;
}

Value& Output::keep_apart(size_t row) {
  once_->part([&] { apart.resize(count); });
  return apart[row];
}

void Output::keep_string(size_t row, Bytes lasting) {
  once_->list([&] { strings = Growing<Bytes>(count), std::fill(strings.begin(), strings.end(), Bytes{}); });
  strings[row] = lasting;
}

u8* Row::make(const Format& format) {
  size_t size = format.bytes();
  u8 *direct = place(format), *to = direct ? direct : out.own.reserve(size);
  give({{to, size}, format, direct != nullptr});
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
  if (value.lasting && value.format.type == Type::Other && !value.format.dtype) return output.keep_string(row, value.bytes);
  Value& kept = output.keep_apart(row);
  kept.own = value.detach();
  static_cast<View&>(kept) = value;
  kept.state = Value::Ready;
}

}  // namespace

class Program::Pass : public Job {
 public:
  Pass(Program& program, u64 cost, bool first, bool timed) : Job(program.rows, cost), program_(program), first_(first), timed_(timed) {}

 private:
  void run(size_t task, size_t begin, size_t end) override {
    // Tied rows go to the task of the first.
    begin += begin && tied(begin - 1), end += end && tied(end - 1);
    if (!first_) return resume(task, begin, end);
    thread_local std::vector<Value> scratch[2];
    auto& values = scratch;
    size_t count = program_.steps.size(), sets = program_.ties ? 2 : 1;
    for (size_t set = 0; set < sets; set++) values[set].resize(std::max(values[set].size(), count));
    for (const Step& step : program_.steps) begin_task(step, task, begin, end);
    for (size_t row = begin, rows; row < end; row += rows) {
      rows = 1 + tied(row);
      if (PLAIT_LIKELY(rows == 1 ? run_row(task, row, values[0].data(), nullptr, true) : run_pair(task, row, values[0].data(), values[1].data()))) continue;
      std::lock_guard lock(parking_);
      for (size_t set = 0; set < rows; set++) program_.parked[row + set] = std::exchange(values[set], std::vector<Value>(count));
    }
    for (const Step& step : program_.steps) step.kernel->end(task);
    for (size_t set = 0; set < sets; set++) {
      for (Value& value : values[set]) {
        if (value.own.capacity() > kMostScratch) value.own = {};
      }
    }
  }

  bool tied(size_t row) const { return program_.ties && program_.ties[row]; }

  void resume(size_t task, size_t begin, size_t end) {
    for (auto next = program_.parked.lower_bound(begin); next != program_.parked.end() && next->first < end;) {
      auto& [row, values] = *next++;
      std::vector<Value>& others = tied(row) ? next++->second : values;
      if (values.empty()) continue;
      if (tied(row) ? run_pair(task, row, values.data(), others.data()) : run_row(task, row, values.data(), nullptr, false)) values.clear(), others.clear();
    }
  }

  // The rows take turns until neither gets any further.
  bool run_pair(size_t task, size_t row, Value* first, Value* second) {
    size_t count = program_.steps.size();
    auto waiting = [&](Value* values) { return std::count_if(values, values + count, [](Value& value) { return value.state > Value::Ready; }); };
    for (size_t i = 0; first_ && i < count; i++) second[i].state = Value::Waiting;
    bool fresh = first_;
    for (std::ptrdiff_t before = -1;; fresh = false) {
      run_row(task, row, first, second, fresh), run_row(task, row + 1, second, first, fresh);
      std::ptrdiff_t left = waiting(first) + waiting(second);
      if (!left || left == std::exchange(before, left)) return !left;
    }
  }

  static void begin_task(const Step& step, size_t task, size_t begin, size_t end) {
    if (!step.rows) return step.kernel->begin(task, begin, end);
    auto runs = [](i64 number) { return number >= 0; };
    const i64* first = std::find_if(step.rows + begin, step.rows + end, runs);
    if (size_t count = size_t(std::count_if(first, step.rows + end, runs))) step.kernel->begin(task, size_t(*first), size_t(*first) + count);
  }

  // Whether the row is finished.
  PLAIT_INLINE bool run_row(size_t task, size_t row, Value* values, const Value* tied, bool fresh) {
    auto missing = [&](u32 input) { return values[input].state > Value::Ready; };
    bool finished = true;
    Value* value = values;
    for (Step& step : program_.steps) {
      Value& out = *value++;
      i64 number = step.rows ? step.rows[row] : i64(row);
      if (fresh) out.state = number < 0 ? Value::Absent : Value::Waiting;
      if (out.state <= Value::Ready) continue;
      if (out.state == Value::Supplied) {
        out.state = Value::Ready;
      } else if (out.state == Value::Waiting && (finished || std::none_of(step.inputs.begin(), step.inputs.end(), missing))) {
        out.state = Value::Ready;
        run_kernel({task, size_t(number), step, values, out, tied});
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
  steps[step].outputs.emplace_back(count, batch, format);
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
