// The kernels that bring values into a program.
#pragma once

#include "runtime/program.h"
#include "storage/spans.h"

namespace plait {

// The checked bytes of each span. The spans must outlive it. Of a long one that has no checksum and is not in memory,
// only the start is read if only a part is wanted.
class Read : public Kernel {
 public:
  explicit Read(const Spans& spans) : reading_(spans) {}

  void run(Row& row) override {
    SpanReader& reader = *readers_[row.task];
    if (row.step.demand < kWhole && reader.can_defer()) return defer(row, reader.skip());
    Bytes bytes = reader.next(row.out.own);
    row.give({bytes, {}, !row.out.own.holds(bytes.data)});
  }
  u64 cost(size_t rows, u64& read) const override {
    u64 bytes = reading_.spans.bytes();
    return read += bytes, bytes + 32 * rows;
  }
  void prepare(size_t tasks) override { readers_.resize(tasks); }
  void begin(size_t task, size_t begin, size_t end) override { readers_[task] = std::make_unique<SpanReader>(reading_, begin, end); }
  void end(size_t task) override { readers_[task].reset(); }
  void verify() const override { reading_.verify(); }

 private:
  static constexpr size_t kStart = 4096;

  struct Rest : Deferred {
    const u8* fetch(size_t first, size_t count, Buffer& scratch) const override { return read_part(span, first, count, scratch, length); }

    Span span;
  };

  static void defer(Row& row, const Span& span) {
    auto rest = std::make_unique<Rest>();
    rest->span = span;
    row.give({read_start(span, kStart, row.out.own, rest->length)});
    if (row.out.bytes.size < rest->length) row.out.defer(std::move(rest));
  }

  Reading reading_;
  std::vector<std::unique_ptr<SpanReader>> readers_;
};

// Arrays that are in memory already, and stay there.
class Given : public Kernel {
 public:
  explicit Given(std::vector<View> views) : views_(std::move(views)) {}

  void run(Row& row) override { row.give(views_[row.number]); }
  u64 cost(size_t, u64& read) const override {
    u64 bytes = views_.empty() ? 0 : views_.size() * (views_[0].bytes.size + 16);
    return read += bytes, bytes;
  }

 private:
  std::vector<View> views_;
};

// The value that its input has in the row that this one is tied to.
class Tied : public Kernel {
  void run(Row& row) override {
    if (!row.tied) throw std::logic_error("the row is not tied");
    const Value& other = row.tied[row.step.inputs[0]];
    if (other.state == Value::Ready) row.give(other);
    else row.out.state = Value::Waiting;
  }
};

// Its inputs, which are arrays of up to three axes, along a new first axis.
class Stack : public Kernel {
  void run(Row& row) override {
    const Value& first = row.in(0);
    size_t count = row.step.inputs.size(), size = first.format.bytes();
    Format format = first.format;
    for (size_t input = 0; input < count; input++) {
      if (!row.in(input).format.same_as(format) || format.rank == Format::kMaxRank || row.in(input).bytes.size != size) throw DataError(DataError::Parse, "");
    }
    std::copy_n(first.format.shape, format.rank++, format.shape + 1);
    format.shape[0] = i64(count);
    u8* to = row.make(format);
    for (size_t input = 0; input < count; input++) to = std::copy_n(row.in(input).bytes.data, size, to);
  }
};

// The value of whichever input has this row.
class Either : public Kernel {
  void run(Row& row) override {
    for (size_t input = 0; input < row.step.inputs.size(); input++) {
      if (row.in(input).state == Value::Ready) return row.give(row.in(input));
    }
    throw std::logic_error("no input has the row");
  }
  int demand(size_t, int own) const override { return own; }
};

}  // namespace plait
