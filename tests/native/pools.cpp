// The thread and buffer pools under contention, for the sanitizers: submitting, waiting, failing, spreading, cancelling, forking.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "harness.h"

using namespace plait;

static std::atomic<int> computing{0};

static void spread_covers_each_row_once(size_t rows) {
  std::vector<u8> visits(rows);
  spread(rows, 100, [&](size_t begin, size_t end) { std::for_each(visits.data() + begin, visits.data() + end, [](u8& count) { count++; }); });
  REQUIRE(size_t(std::count(visits.begin(), visits.end(), 1)) == rows);
}

// Writes each row's number through pooled scratch memory, waits for a disk now and then, and fails from one row on.
struct Counting : Job {
  Counting(size_t rows, size_t failing) : Job(rows, rows << 17), out(rows), failing(failing) {}

  void run(size_t, size_t begin, size_t end) override {
    for (size_t row = begin; row < end; row++) {
      if (row >= failing) throw std::runtime_error(std::to_string(row));
      Buffer scratch((64 << 10) + row * 4096);
      store(scratch.data(), row);
      {
        Blocked waiting(row % 3 == 0);
        std::this_thread::yield();
      }
      REQUIRE(++computing <= thread_count());
      std::this_thread::yield();
      computing--;
      out[row] = load<size_t>(scratch.data());
    }
  }
  void complete() override {
    spread_covers_each_row_once(5000);
    total = std::accumulate(out.begin(), out.end(), size_t(0));
  }

  std::vector<size_t> out;
  size_t failing, total = 0;
};

static void finish(Counting& job) {
  while (!job.wait(std::chrono::milliseconds(1))) {
  }
  job.rethrow();
  REQUIRE(job.done() && job.total == job.rows() * (job.rows() - 1) / 2);
}

static void caller(size_t seed) {
  for (size_t round = 0; round < 60; round++) {
    size_t rows = (seed * 7 + round) % 40 + 1;
    Counting first(rows, SIZE_MAX), dropped(rows, SIZE_MAX), failing(rows, rows / 2);
    first.submit();
    dropped.submit();
    try {
      failing.run_to_end();
      REQUIRE(!"the job should have failed");
    } catch (const std::runtime_error& error) {
      REQUIRE(error.what() == std::to_string(rows / 2));
    }
    spread_covers_each_row_once(rows * 500);
    dropped.cancel();
    finish(first);
  }
}

// Each task waits until all have begun, which they can only if waiting frees their places.
static void waiting_tasks_make_room_for_others() {
  struct Meeting : Job {
    Meeting() : Job(16, u64(1) << 30) {}
    void run(size_t, size_t, size_t) override {
      Blocked waiting;
      for (begun++; begun < rows();) std::this_thread::yield();
    }
    std::atomic<size_t> begun{0};
  } job;
  job.run_to_end();
  REQUIRE(job.begun == 16);
}

// Every place is held by a task that spreads, and some of what they spread fails.
static void tasks_may_spread() {
  auto task = [](size_t row, size_t) {
    spread_covers_each_row_once(5000);
    try {
      spread(100, 10000, [&](size_t, size_t end) {
        if (end > row) throw std::runtime_error(std::to_string(row));
      });
      REQUIRE(row >= 100);
    } catch (const std::runtime_error& error) {
      REQUIRE(error.what() == std::to_string(row));
    }
  };
  Stretches(200, u64(1) << 30, task).run_to_end();
}

static void queued_jobs_finish_on_both_sides_of_a_fork() {
  for (int round = 0; round < 5; round++) {
    Counting job(200, SIZE_MAX);
    job.submit();
    pid_t child = fork();
    finish(job);
    if (!child) _exit(0);
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  }
}

// With an argument it forks too, which ThreadSanitizer cannot follow.
int main(int count, char**) {
  for (int threads : {1, 4, 64}) {
    set_thread_count(threads);
    waiting_tasks_make_room_for_others();
    tasks_may_spread();
    std::vector<std::thread> callers;
    for (size_t seed = 0; seed < 3; seed++) callers.emplace_back(caller, seed);
    for (auto& thread : callers) thread.join();
  }
  if (count > 1) queued_jobs_finish_on_both_sides_of_a_fork();
  std::puts("pools: ok");
}
