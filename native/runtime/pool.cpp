#include "runtime/pool.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace plait {

constexpr u64 kInlineCost = 96 << 10;  // about the time that waking a thread takes
constexpr u64 kTaskCost = 512 << 10;

class Pool {
 public:
  // Never destroyed: workers sleep through the process's exit.
  static Pool& get() {
    static Pool* pool = new Pool;
    return *pool;
  }

  void submit(Job& job) {
    std::unique_lock lock(mutex);
    queue_.push_back(&job);
    hire();
    size_t wanted = std::min<size_t>(job.tasks_, std::max(limit - active_, 0));
    lock.unlock();
    while (wanted--) work_.notify_one();
  }

  bool wait(Job& job, Job::Deadline deadline) {
    std::unique_lock lock(mutex);
    hire();
    while (job.attached_ || !job.exhausted()) {
      if (!job.exhausted() && has_room()) {
        attend(job, lock, deadline);
        if (!queue_.empty()) work_.notify_one();
        if (!job.exhausted()) return false;
      } else if (left_.wait_until(lock, deadline) == std::cv_status::timeout) {
        return false;
      }
    }
    return true;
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

  bool has_room() const { return active_ < limit && !forking_; }

  void dequeue(Job& job) {
    auto place = std::find(queue_.begin(), queue_.end(), &job);
    if (place != queue_.end()) queue_.erase(place);
  }

  // The lock is taken once per job and thread; tasks are claimed without it.
  void attend(Job& job, std::unique_lock<std::mutex>& lock, Job::Deadline deadline) {
    active_++;
    job.attached_++;
    lock.unlock();
    job.work(deadline);
    lock.lock();
    active_--;
    if (job.exhausted()) dequeue(job);
    if (!--job.attached_) left_.notify_all();
  }

  void hire() {
    try {
      for (; workers_ < limit; workers_++) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // No more threads to be had: waiting callers do the work.
    }
  }

  void serve() {
#ifdef __linux__
    pthread_setname_np(pthread_self(), "plait-pool");
#endif
    std::unique_lock lock(mutex);
    for (;;) {
      work_.wait(lock, [&] { return !queue_.empty() && has_room(); });
      attend(*queue_.front(), lock, Job::Deadline::max());
    }
  }

  // A fork waits until no task is half done, so the child can finish the queued jobs with new threads.
  void before_fork() {
    std::unique_lock lock(mutex);
    forking_++;
    left_.wait(lock, [&] { return !active_; });
    lock.release();
  }

  void after_fork(bool child) {
    if (child) {
      new (&work_) std::condition_variable;
      new (&left_) std::condition_variable;
      workers_ = 0;
    }
    forking_ = child ? 0 : forking_ - 1;
    mutex.unlock();
    work_.notify_all();
  }

  std::condition_variable work_, left_;
  std::deque<Job*> queue_;
  int workers_ = 0, active_ = 0, forking_ = 0;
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

int thread_count() { return Pool::get().limit; }

void set_thread_count(int count) { Pool::get().limit = std::max(count, 1); }

}  // namespace plait
