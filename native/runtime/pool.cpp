#include "runtime/pool.h"

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
#endif

#include "runtime/buffer.h"

namespace plait {

constexpr u64 kInlineCost = 96 << 10;  // about the time that waking a thread takes
constexpr int kMostBlocked = 64;       // threads that are added while others wait for a disk

namespace {

// Whether this thread holds one of the pool's places.
thread_local bool has_place = false;
std::atomic<u64> helped_nanoseconds{0};

u64 thread_nanoseconds() {
#ifdef CLOCK_THREAD_CPUTIME_ID
  timespec now;
  if (!clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now)) return u64(now.tv_sec) * 1000000000 + u64(now.tv_nsec);
#endif
  return 0;
}

// Adds its lifetime to `helped_seconds`, unless it is inside a task, whose time is either the pool's or counted already.
struct Helping {
  ~Helping() { helped_nanoseconds += counts ? thread_nanoseconds() - began : 0; }

  const bool counts = !has_place;
  const u64 began = counts ? thread_nanoseconds() : 0;
};

// How a thread that submits jobs spends its time.
class Caller {
 public:
  using Clock = std::chrono::steady_clock;

  // Whether of late it has done little else than run, or wait for the pool.
  bool is_busy() {
    Clock::time_point now = Clock::now();
    if (now - since_ < std::chrono::milliseconds(20)) return busy_;
    u64 ran = thread_nanoseconds();
    double share = std::chrono::duration<double>(std::chrono::nanoseconds(ran - ran_) + waited) / (now - since_);
    // A caller that competes with the workers for a core gets a lower share than it could use. So one with a middling
    // share is given a core on trial, and if it does not fill that, gets no other trial for ten periods.
    constexpr double kFull = 0.9, kMiddling = 0.6;
    pause_ = busy_ && share < kFull ? 10 : std::max(pause_ - 1, 0);
    busy_ = share >= (busy_ || pause_ ? kFull : kMiddling);
    since_ = now, ran_ = ran, waited = {};
    return busy_;
  }

  Clock::duration waited{};

 private:
  Clock::time_point since_;
  u64 ran_ = 0;
  bool busy_ = false;
  int pause_ = 0;
};

thread_local Caller caller;

}  // namespace

class Pool {
 public:
  // Never destroyed: workers sleep through the process's exit.
  static Pool& get() {
    static Pool* pool = new Pool;
    return *pool;
  }

  // Wakes only one worker, which keeps the caller's cost low. Each thread that joins a job wakes two more.
  void submit(Job& job) {
    bool busy = !has_place && caller.is_busy();
    std::unique_lock lock(mutex);
    queue_.push_back(&job);
    if (!has_place) reserved_ = busy && limit > 1;
    hire();
    bool wanted = needs_worker();
    lock.unlock();
    if (wanted) work_.notify_one();
  }

  bool wait(Job& job, Job::Deadline deadline) {
    std::unique_lock lock(mutex);
    hire();
    while (job.attached_ || !job.exhausted()) {
      if (!job.exhausted() && has_room()) {
        Helping helping;
        helping_++;
        attend(job, lock, deadline);
        helping_--;
        if (!queue_.empty() && needs_worker()) work_.notify_one();
        if (!job.exhausted()) return false;
        continue;
      }
      auto began = Caller::Clock::now();
      bool late = left_.wait_until(lock, deadline) == std::cv_status::timeout;
      caller.waited += Caller::Clock::now() - began;
      if (late) return false;
    }
    return true;
  }

  void leave_place() {
    std::lock_guard lock(mutex);
    active_--, blocked_++;
    if (returning_) return place_.notify_one();
    hire();
    if (!queue_.empty()) work_.notify_one();
  }

  void regain_place() {
    std::unique_lock lock(mutex);
    returning_++;
    place_.wait(lock, [&] { return active_ < limit; });
    returning_--, blocked_--, active_++;
  }

  void cancel(Job& job) {
    std::unique_lock lock(mutex);
    job.next_ = job.tasks_;
    dequeue(job);
    left_.wait(lock, [&] { return !job.attached_; });
  }

  std::mutex mutex;
  std::atomic<int> limit{1};

 private:
  Pool() {
#ifndef _WIN32
    pthread_atfork([] { get().before_fork(); }, [] { get().after_fork(false); }, [] { get().after_fork(true); });
#endif
  }

  bool has_room() const { return active_ + returning_ < limit && !forking_; }
  // A busy caller has a core, and does its share of the tasks there. One more worker would only push it off that.
  bool needs_worker() const { return has_room() && active_ - helping_ + returning_ < limit - reserved_; }

  void dequeue(Job& job) {
    auto place = std::find(queue_.begin(), queue_.end(), &job);
    if (place != queue_.end()) queue_.erase(place);
  }

  // The lock is taken once per job and thread; tasks are claimed without it.
  void attend(Job& job, std::unique_lock<std::mutex>& lock, Job::Deadline deadline) {
    active_++;
    job.attached_++;
    bool wanted = needs_worker() && (queue_.size() > 1 || job.next_.load(std::memory_order_relaxed) + 1 < job.tasks_);
    lock.unlock();
    if (wanted) work_.notify_one(), work_.notify_one();
    has_place = true;
    job.work(deadline);
    has_place = false;
    lock.lock();
    active_--;
    if (returning_) place_.notify_one();
    if (job.exhausted()) dequeue(job);
    if (!--job.attached_) left_.notify_all();
  }

  void hire() {
    try {
      for (; workers_ < limit + std::min(blocked_, kMostBlocked); workers_++) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // No more threads to be had: waiting callers do the work.
    }
  }

  void serve() {
#ifdef __linux__
    pthread_setname_np(pthread_self(), "plait-pool");
#endif
    keep_buffers_at_hand();
    std::unique_lock lock(mutex);
    for (;;) {
      work_.wait(lock, [&] { return !queue_.empty() && needs_worker(); });
      attend(*queue_.front(), lock, Job::Deadline::max());
    }
  }

  // A fork waits until no task is half done, so the child can finish the queued jobs with new threads.
  void before_fork() {
    std::unique_lock lock(mutex);
    forking_++;
    left_.wait(lock, [&] { return !active_ && !blocked_; });
    lock.release();
  }

  void after_fork(bool child) {
    if (child) {
      new (&work_) std::condition_variable;
      new (&left_) std::condition_variable;
      new (&place_) std::condition_variable;
      workers_ = 0;
    }
    forking_ = child ? 0 : forking_ - 1;
    mutex.unlock();
    work_.notify_all();
  }

  // For workers that wait for a job, callers that wait for threads to leave one, and tasks that wait for a place.
  std::condition_variable work_, left_, place_;
  std::deque<Job*> queue_;
  // Those that are returning have done with the disk, and count as blocked until they have a place again.
  int workers_ = 0, active_ = 0, blocked_ = 0, returning_ = 0, forking_ = 0;
  int helping_ = 0, reserved_ = 0;  // callers among the active, and places that are left to a caller
};

Job::Job(size_t rows, u64 cost) : rows_(rows), cost_(cost) {
  u64 wanted = std::clamp<u64>(cost / kTaskCost + (cost > kInlineCost) + 1, 1, std::max<size_t>(rows, 1));
  task_rows_ = std::max<size_t>((rows + wanted - 1) / wanted, 1);
  tasks_ = std::max<size_t>((rows + task_rows_ - 1) / task_rows_, 1);
}

void Job::work(Deadline deadline) {
  auto attempt = [&](size_t task, auto&& action) {
    try {
      action();
    } catch (...) {
      std::lock_guard lock(Pool::get().mutex);
      if (task < failed_task_) failed_task_ = task, error_ = std::current_exception();
    }
  };
  for (size_t task; (task = next_.fetch_add(1, std::memory_order_relaxed)) < tasks_;) {
    attempt(task, [&] { run(task, task * task_rows_, std::min(rows_, (task + 1) * task_rows_)); });
    if (finished_.fetch_add(1, std::memory_order_acq_rel) + 1 == tasks_) {
      if (!error_) attempt(tasks_, [&] { complete(); });
      done_.store(true, std::memory_order_release);
    }
    if (deadline != Deadline::max() && std::chrono::steady_clock::now() > deadline) return;
  }
}

void Job::submit() {
  if (cost_ <= kInlineCost) return work(Deadline::max());
  Pool::get().submit(*this);
}

bool Job::wait(std::chrono::milliseconds limit) {
  return Pool::get().wait(*this, std::chrono::steady_clock::now() + limit);
}

void Job::rethrow() const {
  if (error_) std::rethrow_exception(error_);
}

void Job::cancel() {
  if (cost_ > kInlineCost) Pool::get().cancel(*this);
}

void Job::run_to_end() {
  submit();
  while (!wait(std::chrono::seconds(1))) {
  }
  rethrow();
}

void Job::run_at_once() {
  submit();
  {
    Helping helping;
    work(Deadline::max());
  }
  cancel();
  rethrow();
}

Blocked::Blocked(bool likely) : left_(likely && std::exchange(has_place, false)) {
  if (left_) Pool::get().leave_place();
}

Blocked::~Blocked() {
  if (left_) Pool::get().regain_place(), has_place = true;
}

double helped_seconds() { return double(helped_nanoseconds) / 1e9; }

int thread_count() { return Pool::get().limit; }

void set_thread_count(int count) { size_buffers_for(Pool::get().limit = std::max(count, 1)); }

}  // namespace plait
