// The row program: a list of kernels that runs as one job, a row at a time, so that each finds the row in cache.
//
// A kernel makes one value for each row, from the values of earlier kernels. It may decline a row. The kernels that
// need that value then wait, and go on in a further pass once the caller has supplied it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/pool.h"

namespace plait {

struct Region;
struct Window;

enum class Type : u8 { Other, U8, I64, F32, F64 };

// The type and shape of an array. Axes past the last that it holds are folded into that one.
struct Format {
  static constexpr u32 kMaxRank = 4;

  Type type = Type::Other;
  u32 item_bytes = 1, rank = 0;
  i64 shape[kMaxRank] = {1, 1, 1, 1};
  void* dtype = nullptr;  // the caller's own name for the type, if it gave one

  size_t bytes() const { return item_bytes * size_t(shape[0] * shape[1] * shape[2] * shape[3]); }
};

// An array, or with no type and no axes a string of bytes.
struct View {
  Bytes bytes;
  Format format = {};
  bool lasting = false;  // the memory outlives the program
  // Set on a picture that is still encoded, because only a part of it is wanted.
  Region (*decode_part)(const View&, const Window&, Buffer& pixels) = nullptr;
};

struct Value : View {
  enum State : u8 { Absent, Ready, Declined, Waiting, Supplied } state = Absent;
  Buffer own;  // scratch, which is used again for the thread's next row

  // The memory that holds the bytes, which are copied if that is not its own. They last as long as it does.
  Buffer detach();
};

// Where one kernel's values are wanted. Those that have the batch's format go there, and the others are kept apart.
struct Output {
  u8* batch = nullptr;
  Format format;
  std::vector<Value> apart;

  bool fits(const Format& other) const {
    return batch && other.type == format.type && other.bytes() == format.bytes() && other.rank == format.rank &&
           (other.type != Type::Other || other.dtype == format.dtype);
  }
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

  Value& in(size_t input) const { return values[step.inputs[input]]; }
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
  std::map<size_t, std::vector<Value>> parked;  // the values of each row that waits
  std::vector<std::atomic<u64>> nanoseconds;

 private:
  class Pass;
};

}  // namespace plait
