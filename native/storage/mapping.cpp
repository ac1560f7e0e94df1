// Mapped files. A page that cannot be read, because the file was cut or its disk failed, raises SIGBUS. The handler
// here puts zeros in its place and notes it, and from then on the file is read by system calls, which can say why.
#include "storage/segment.h"

#ifdef _WIN32

namespace plait {
SegmentPtr mapped_segment(std::string, std::string, int, u64, bool) { return nullptr; }
void guard_mappings() {}
}  // namespace plait

#else

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <utility>

namespace plait {
namespace {

constexpr size_t kMaxMappings = 16384;  // a quarter of Linux's default limit for a process
constexpr size_t kMaxOwners = 16;

// A fixed table of atomics, because a signal handler may take no lock.
struct Slot {
  std::atomic<bool> taken, faulted;
  std::atomic<uintptr_t> begin, end;
  std::atomic<std::atomic<u64>*> zeroed;  // a bit for each page
};
Slot slots[kMaxMappings];
std::atomic<size_t> next_slot{0};
std::atomic<bool> any_mapped{false};
const uintptr_t page = uintptr_t(sysconf(_SC_PAGESIZE));

bool absorb(const siginfo_t& info) {
  // A signal that was sent has no address.
  if (info.si_code < 1 || info.si_code > 4) return false;
  auto address = reinterpret_cast<uintptr_t>(info.si_addr);
  for (Slot& slot : slots) {
    uintptr_t begin = slot.begin, end = slot.end;
    if (!begin || address < begin || address >= end || begin != slot.begin) continue;
    uintptr_t number = (address - begin) / page;
    // Noted first, so that whoever sees the zeros can find out.
    slot.zeroed[number / 64] |= u64(1) << number % 64;
    slot.faulted = true;
    page_faults++;
    return mmap(reinterpret_cast<void*>(begin + number * page), page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

void pass_on(struct sigaction& owner, int number, siginfo_t* info, void* context) {
  struct sigaction now = owner;
  if (now.sa_handler == SIG_IGN && info->si_code <= 0) return;
  if (now.sa_handler == SIG_DFL || now.sa_handler == SIG_IGN) {
    signal(number, SIG_DFL);
    raise(number);
    return;
  }
  if (now.sa_flags & SA_RESETHAND) owner.sa_handler = SIG_DFL;
  now.sa_flags & SA_SIGINFO ? now.sa_sigaction(number, info, context) : now.sa_handler(number);
}

// There is a handler for each owner that one has displaced. An owner that passes a signal back to the handler that
// it found thus reaches the owner before itself, and never goes round in a circle.
struct sigaction owners[kMaxOwners];
size_t owner_count = 0;

template <size_t N>
void on_bus_error(int number, siginfo_t* info, void* context) {
  int code = errno;
  bool ours = absorb(*info);
  errno = code;
  if (!ours) pass_on(owners[N], number, info, context);
}

template <size_t... N>
constexpr auto handlers_for(std::index_sequence<N...>) {
  return std::array{&on_bus_error<N>...};
}
constexpr auto kHandlers = handlers_for(std::make_index_sequence<kMaxOwners>());

class MappedSegment : public Segment {
 public:
  MappedSegment(Slot& slot, SegmentPtr file) : slot_(slot), file_(std::move(file)), zeroed_(file_->end / page / 64 + 1) {
    slot.zeroed = zeroed_.data();
    slot.faulted = false;
  }

  ~MappedSegment() override {
    slot_.begin = 0;
    slot_.end = 0;
    if (data) munmap(const_cast<u8*>(data), end);
    slot_.taken = false;
  }

  Bytes read(const Span& span, Buffer& scratch) const override { return file_->read(span, scratch); }
  bool faulted() const override { return slot_.faulted; }
  bool loose() const override { return faulted() && file_->loose(); }

  void watch_end() override {
    if (watched) return;
    const u8 *byte = data + end - 1, *first = data + end - std::min<u64>(end, 64 << 10);
    while (byte > first && !*byte) byte--;
    watched_value = *byte, watched = byte;
  }

  bool zeroed(const Span& span) const override {
    for (u64 number = span.offset / page; number * page < std::min(span.end, end); number++) {
      if (zeroed_[number / 64] >> number % 64 & 1) return true;
    }
    return false;
  }

  void will_need(u64 offset, u64 size) const override {
    u64 from = offset / page * page, to = std::min(offset + size, end);
    // The kernel reads at most its read-ahead size for one call, often 128 KB.
    for (; from < to; from += 128 << 10) madvise(const_cast<u8*>(data) + from, std::min<u64>(to - from, 128 << 10), MADV_WILLNEED);
  }

 private:
  Slot& slot_;
  SegmentPtr file_;
  std::vector<std::atomic<u64>> zeroed_;
};

}  // namespace

void guard_mappings() {
  struct sigaction current;
  if (!any_mapped || sigaction(SIGBUS, nullptr, &current)) return;
  if (std::find(kHandlers.begin(), kHandlers.end(), current.sa_sigaction) != kHandlers.end()) return;
  size_t number = 0;
  while (number < std::min(owner_count, kMaxOwners - 1) && owners[number].sa_handler != current.sa_handler) number++;
  owner_count = std::max(owner_count, number + 1);
  owners[number] = current;
  // The owner's handler runs with the mask and on the stack that it asked for.
  current.sa_sigaction = kHandlers[number];
  current.sa_flags = SA_SIGINFO | (current.sa_flags & (SA_ONSTACK | SA_NODEFER | SA_RESTART));
  sigaction(SIGBUS, &current, nullptr);
}

SegmentPtr mapped_segment(std::string name, std::string path, int descriptor, u64 size, bool copy) {
  for (size_t tries = 0; size && tries < kMaxMappings; tries++) {
    Slot& slot = slots[next_slot++ % kMaxMappings];
    if (slot.taken || slot.taken.exchange(true)) continue;
    auto segment = std::make_shared<MappedSegment>(slot, file_behind_mapping(name, std::move(path), descriptor, size, copy));
    void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED) return nullptr;
    segment->name = std::move(name);
    segment->data = static_cast<const u8*>(data);
    segment->end = size;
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
