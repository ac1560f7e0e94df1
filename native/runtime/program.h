// The row program: a list of kernels that runs as one job, a row at a time, so that each finds the row in cache.
//
// A kernel makes one value for each row, from the values of earlier kernels. It may decline a row. The kernels that
// need that value then wait, and go on in a further pass once the caller has supplied it. Two neighbouring rows may be
// tied: they then run together, and each can wait for a value of the other.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/numbers.h"
#include "runtime/pool.h"

namespace plait {

struct Region;
struct Window;

// The type and shape of an array. Axes past the last that it holds are folded into that one.
struct Format {
  static constexpr u32 kMaxRank = 4;

  Type type = Type::Other;
  u32 item_bytes = 1, rank = 0;
  i64 shape[kMaxRank] = {1, 1, 1, 1};
  void* dtype = nullptr;  // the caller's own name for the type, if it gave one

  size_t items() const { return size_t(shape[0] * shape[1] * shape[2] * shape[3]); }
  size_t bytes() const { return item_bytes * items(); }
  bool same_as(const Format& other) const {
    return type == other.type && item_bytes == other.item_bytes && rank == other.rank && !std::memcmp(shape, other.shape, sizeof shape) &&
           (type != Type::Other || dtype == other.dtype);
  }
};

// A string, a sound or a clip that is not at hand whole, because only a stretch of it is wanted.
struct Deferred {
  virtual ~Deferred() = default;

  // So many bytes, samples or frames from the first on, in the scratch if need be.
  virtual const u8* fetch(size_t first, size_t count, Buffer& scratch) const = 0;

  size_t length = 0;
};

constexpr u32 kMixedRates = UINT32_MAX;

// An array, or with no type and no axes a string of bytes.
struct View {
  Bytes bytes;
  Format format = {};
  bool lasting = false;  // the memory outlives the program
  u32 sample_rate = 0;   // of a sound that has been decoded; kMixedRates if it is a blend of several
  // Set on a picture that is still encoded, because only a part of it is wanted.
  Region (*decode_part)(const View&, const Window&, Buffer& pixels) = nullptr;
  // If it is set, the format is that of the whole, and the bytes are at most the start of a string.
  const Deferred* deferred = nullptr;
};

struct Value : View {
  enum State : u8 { Absent, Ready, Declined, Waiting, Supplied } state = Absent;
  Buffer own;  // scratch, which is used again for the thread's next row
  std::unique_ptr<const Deferred> own_deferred;

  void defer(std::unique_ptr<const Deferred> rest) { deferred = (own_deferred = std::move(rest)).get(); }

  // The memory that holds the bytes, which are copied if that is not its own. They last as long as it does.
  Buffer detach();
};

// Where one kernel's values are wanted. Those that have the batch's format go there, and the others are kept apart.
class Output {
 public:
  // With no batch, it makes one for the format of the first value, if that is a small array: they are often all alike.
  Output(size_t count, u8* batch, const Format& format) : batch(batch), format(format), count(count), open_(!batch) {}

  bool fits(const Format& other) {
    if (open_) once_->adopt([&] { adopt(other); });
    return batch && format.same_as(other);
  }
  Value& keep_apart(size_t row);
  void keep_string(size_t row, Bytes lasting);

  u8* batch;
  Format format;
  size_t count;
  Buffer own_batch;
  std::vector<Value> apart;  // for each row, but only once one is kept apart
  Growing<Bytes> strings;    // the same for those that are strings in lasting memory

 private:
  // As std::call_once, which is slow to find that it has nothing to do.
  struct Once {
    template <class Action>
    PLAIT_INLINE void operator()(Action action) {
      if (!PLAIT_LIKELY(done.load(std::memory_order_acquire))) std::call_once(flag, action), done.store(true, std::memory_order_release);
    }

    std::once_flag flag;
    std::atomic<bool> done{false};
  };
  struct Firsts {
    Once adopt, part, list;
  };

  void adopt(const Format& first);

  bool open_;
  std::unique_ptr<Firsts> once_ = std::make_unique<Firsts>();
};

class Kernel;

struct Step {
  Kernel* kernel;
  std::vector<u32> inputs;
  const i64* rows;  // the kernel's own number for each of the program's rows, or -1; null if they are the same
  std::vector<Output> outputs = {};
  int demand = 0;
};

// What a kernel sees of a row.
struct Row {
  size_t task, number;
  Step& step;
  Value *values, &out;
  const Value* tied;  // the values of the row that it is tied to, if any

  Value& in(size_t input) const { return values[step.inputs[input]]; }
  // Its row of the batch, if it has one of this format.
  u8* place(const Format& format) const {
    return !step.outputs.empty() && step.outputs[0].fits(format) ? step.outputs[0].batch + number * format.bytes() : nullptr;
  }
  // Memory for the result: its row of the batch if it has one, and otherwise scratch.
  u8* make(const Format& format);
  void give(const View& view) { static_cast<View&>(out) = view; }
  void decline() { out.state = Value::Declined; }
};

class Kernel {
 public:
  // How much of an input is needed. Demands add up, so two parts count as the whole.
  enum Demand { kFormat = 0, kPart = 1, kWhole = 2 };

  Kernel() = default;
  Kernel(const Kernel&) = delete;
  virtual ~Kernel() = default;

  // Throws DataError for a fault in the row's data.
  virtual void run(Row& row) { row.decline(); }
  // About how many bytes' worth of work it is. `read` is what has been read before it, and it adds what it reads.
  virtual u64 cost(size_t rows, u64& /*read*/) const { return 16 * rows; }
  virtual int demand(size_t /*input*/, int /*own*/) const { return kWhole; }

  // For a kernel with a state in each task, which must then never wait: called first, around each task, and last.
  // What `end` frees stays with its thread, where it shares no cache line with another's.
  virtual void prepare(size_t /*tasks*/) {}
  virtual void begin(size_t /*task*/, size_t /*begin*/, size_t /*end*/) {}
  virtual void end(size_t /*task*/) {}
  virtual void complete() {}
  // Throws if memory that its values point to has been lost since.
  virtual void verify() const {}
};

// The kernels must outlive it, and it must outlive its passes.
class Program {
 public:
  explicit Program(size_t rows) : rows(rows) {}
  Program(const Program&) = delete;

  // Each returns the new one's number.
  u32 add(Kernel& kernel, std::vector<u32> inputs, const i64* own_rows = nullptr);
  size_t want(u32 step, size_t count, u8* batch, const Format& format);

  // The first pass, or one over the rows that wait. With `timed`, each kernel's time is added to `nanoseconds`.
  std::unique_ptr<Job> pass(bool timed = false);
  void verify() const;

  const size_t rows;
  std::vector<Step> steps;
  const u8* ties = nullptr;  // whether each row is tied to the next, which then is not
  std::map<size_t, std::vector<Value>> parked;  // the values of each row that waits
  std::vector<std::atomic<u64>> nanoseconds;

 private:
  class Pass;
};

}  // namespace plait
