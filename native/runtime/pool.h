// The thread pool. A job is submitted without blocking and waited for later, so that Python can plan the
// next batch, or train, while this one is computed. Tasks never call into Python.
//
// There are `thread_count` *places*. A thread holds one while it runs a job's tasks, be it a worker or a caller that
// is waiting for that job.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <utility>

#include "runtime/base.h"

namespace plait {

// About how many bytes a task touches, which takes some 50 microseconds.
constexpr u64 kTaskCost = 512 << 10;

// Work over `rows` rows, cut into tasks of neighbouring rows. The owner must see `wait` return true, or
// call `cancel`, before destroying a submitted job.
class Job {
 public:
  // `cost` is about how many bytes the whole job touches. It decides the size of a task.
  Job(size_t rows, u64 cost);
  virtual ~Job() = default;

  size_t rows() const { return rows_; }
  size_t tasks() const { return tasks_; }

  // Starts the job. One too small to be worth a thread's waking is run on the spot.
  void submit();
  bool done() const { return done_.load(std::memory_order_acquire); }
  // Works on the job or sleeps until it is done or the time is up.
  bool wait(std::chrono::milliseconds limit);
  // Throws what the first failed task threw.
  void rethrow() const;
  // Drops the tasks that have not begun and waits for the others.
  void cancel();
  // Submits, waits and rethrows.
  void run_to_end();
  // The same for brief work that must not wait behind other jobs: the caller does what no idle thread takes.
  void run_at_once();

 protected:
  virtual void run(size_t task, size_t begin, size_t end) = 0;
  // Runs once, after the last task, if none failed.
  virtual void complete() {}

 private:
  friend class Pool;
  using Deadline = std::chrono::steady_clock::time_point;

  void work(Deadline deadline);
  bool exhausted() const { return next_.load(std::memory_order_relaxed) >= tasks_; }

  size_t rows_, task_rows_, tasks_;
  u64 cost_;
  std::atomic<size_t> next_{0}, finished_{0};
  std::atomic<bool> done_{false};
  // The pool's mutex guards the rest.
  int attached_ = 0;
  size_t failed_task_ = SIZE_MAX;
  std::exception_ptr error_;
};

// A job that calls `action(begin, end)` on each stretch of its rows.
template <class Action>
struct Stretches : Job {
  Stretches(size_t rows, u64 cost, Action action) : Job(rows, cost), action(std::move(action)) {}
  void run(size_t, size_t begin, size_t end) override { action(begin, end); }

  Action action;
};

// Calls `action(begin, end)` on stretches that cover the rows, and returns when all are done. If there is enough work,
// idle threads share it. It is for planning a job or completing one, which would otherwise be serial, so a task may
// call it too. The action must not be `Blocked`: a task that waits here keeps its place, which the action would need back.
template <class Action>
void spread(size_t rows, u64 nanoseconds_each, const Action& action) {
  constexpr u64 kStretchNanoseconds = 20000;
  u64 cost = rows * nanoseconds_each * kTaskCost / kStretchNanoseconds;
  if (rows < 2 || cost < 3 * kTaskCost) action(size_t(0), rows);
  else Stretches<const Action&>(rows, cost, action).run_at_once();
}

// While one lives, the task is waiting for a disk, and another thread may compute in its place.
class Blocked {
 public:
  explicit Blocked(bool likely = true);
  Blocked(const Blocked&) = delete;
  ~Blocked();

 private:
  const bool left_;
};

// The CPU time that callers have spent on the pool's tasks. The rest of theirs is serial.
double helped_seconds();

// The number of places. A caller inside `run_at_once` computes without one.
int thread_count();
void set_thread_count(int count);

}  // namespace plait
