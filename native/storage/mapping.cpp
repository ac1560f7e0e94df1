// Mapped files. Reading past the end of one that was cut raises SIGBUS; the handler here puts zeros in
// place of the lost pages and flags the mapping, so the read goes on and ends as a DataLossError.
#include "storage/segment.h"

#ifdef _WIN32

namespace plait {
SegmentPtr mapped_segment(std::string, int, u64) { return nullptr; }
bool any_cut() { return false; }
void guard_mappings() {}
}  // namespace plait

#else

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace plait {
namespace {

constexpr size_t kMaxMappings = 16384;  // a quarter of Linux's default limit for a process

// A fixed table of atomics, because a signal handler may take no lock.
struct Slot {
  std::atomic<bool> taken, cut;
  std::atomic<uintptr_t> begin, end;
};
Slot slots[kMaxMappings];
std::atomic<size_t> next_slot{0};
std::atomic<bool> any_mapped{false}, passed_on{false}, some_cut{false};
struct sigaction previous;
const uintptr_t page = uintptr_t(sysconf(_SC_PAGESIZE));

void on_bus_error(int number, siginfo_t* info, void*) {
  auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (Slot& slot : slots) {
    uintptr_t begin = slot.begin, end = slot.end, from = address / page * page;
    if (!begin || address < begin || address >= end) continue;
    slot.cut = some_cut = true;
    void* zeros = mmap(reinterpret_cast<void*>(from), end - from, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (zeros != MAP_FAILED) return;
  }
  // Not ours. The earlier handler may in turn pass it back here, which must end the process, not loop.
  if (passed_on.exchange(true)) {
    signal(number, SIG_DFL);
  } else {
    sigaction(number, &previous, nullptr);
  }
  raise(number);
}

class MappedSegment : public Segment {
 public:
  explicit MappedSegment(Slot& slot) : slot_(slot) {}

  ~MappedSegment() override {
    slot_.begin = 0;
    slot_.end = 0;
    if (data) munmap(const_cast<u8*>(data), end);
    slot_.taken = false;
  }

  bool cut() const override { return slot_.cut; }

  void will_need(u64 offset, u64 size) const override {
    u64 from = offset / page * page, to = std::min(offset + size, end);
    // The kernel reads at most its read-ahead size for one call, often 128 KB.
    for (; from < to; from += 128 << 10) madvise(const_cast<u8*>(data) + from, std::min<u64>(to - from, 128 << 10), MADV_WILLNEED);
  }

 private:
  Slot& slot_;
};

}  // namespace

bool any_cut() { return some_cut; }

void guard_mappings() {
  struct sigaction current;
  if (!any_mapped || sigaction(SIGBUS, nullptr, &current) || current.sa_sigaction == on_bus_error) return;
  struct sigaction ours = {};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &ours, &previous);
}

SegmentPtr mapped_segment(std::string name, int descriptor, u64 size) {
  for (size_t tries = 0; size && tries < kMaxMappings; tries++) {
    Slot& slot = slots[next_slot++ % kMaxMappings];
    if (slot.taken.exchange(true)) continue;
    auto segment = std::make_shared<MappedSegment>(slot);
    void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED) return nullptr;
    segment->name = std::move(name);
    segment->data = static_cast<const u8*>(data);
    segment->end = size;
    slot.cut = false;
    slot.end = reinterpret_cast<uintptr_t>(data) + size;
    slot.begin = reinterpret_cast<uintptr_t>(data);
    any_mapped = true;
    guard_mappings();
    return segment;
  }
  return nullptr;
}

}  // namespace plait

#endif
