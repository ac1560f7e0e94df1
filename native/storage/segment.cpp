#include "storage/segment.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <utility>

#ifdef _WIN32
#define NOMINMAX
#include <io.h>
#include <windows.h>
#else
#include <sys/resource.h>
#include <unistd.h>
#endif

#include "runtime/pool.h"

namespace plait {
namespace {

struct MemorySegment : Segment {
  Buffer buffer;
};

#ifdef _WIN32

// Windows allows thousands of descriptors, and a file that is open there cannot be replaced.
int duplicate(int descriptor, int held) { return held < 8000 ? _dup(descriptor) : -1; }
int open_for_reading(const std::string& path) { return _open(path.c_str(), _O_RDONLY | _O_BINARY); }

i64 read_at(int descriptor, u8* to, size_t size, u64 offset) {
  OVERLAPPED place = {};
  place.Offset = DWORD(offset);
  place.OffsetHigh = DWORD(offset >> 32);
  DWORD got = 0;
  return ReadFile(HANDLE(_get_osfhandle(descriptor)), to, DWORD(size), &got, &place) ? got : 0;
}

#else

// A descriptor to keep beside `held` others, or -1. The first 128 fit the usual limits of 256 and 1,024. The rest leave
// the process half of its limit, which is raised for them, and all of the numbers that `select` can take.
int duplicate(int descriptor, int held) {
  constexpr int kFew = 128, kSelectable = 1024;
  if (held < kFew) return fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  rlimit limit;
  rlim_t needed = 2 * rlim_t(kSelectable + held - kFew);
  if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_max < needed) return -1;
  if (limit.rlim_cur < needed) {
    limit.rlim_cur = std::min(2 * needed, limit.rlim_max);
    if (setrlimit(RLIMIT_NOFILE, &limit)) return -1;
  }
  return fcntl(descriptor, F_DUPFD_CLOEXEC, kSelectable);
}

// Without O_NONBLOCK a pipe would hang. On a network disk, a signal can interrupt the call even so.
int open_for_reading(const std::string& path) {
  for (;;) {
    int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0 || errno != EINTR) return descriptor;
  }
}

i64 read_at(int descriptor, u8* to, size_t size, u64 offset) { return pread(descriptor, to, size, off_t(offset)); }

#endif

// The time of the last change, in seconds and nanoseconds.
std::pair<i64, i64> modified(const struct stat& file) {
#if defined(_WIN32)
  return {file.st_mtime, 0};
#elif defined(__APPLE__)
  return {file.st_mtime, file.st_mtimespec.tv_nsec};
#else
  return {file.st_mtime, file.st_mtim.tv_nsec};
#endif
}

std::atomic<int> open_files{0}, most_open_files{1 << 16};

// Lives as long as one read's system calls. If recent reads have waited for a disk, it is likely to, and so lets
// another thread compute meanwhile. That keeps many requests before a slow disk, and costs nothing on a fast one.
class DiskVisit {
 public:
  ~DiskVisit() {
    bool slow = Clock::now() - began_ > std::chrono::nanoseconds(80000 + bytes);
    if (int now = doubts_.load(std::memory_order_relaxed), next = std::clamp(now + (slow ? 4 : -1), 0, 32); next != now) doubts_.store(next, std::memory_order_relaxed);
  }

  size_t bytes = 0;

 private:
  using Clock = std::chrono::steady_clock;

  // One slow read may only have lost its turn on the CPU.
  static inline std::atomic<int> doubts_{0};
  Blocked blocked_{doubts_.load(std::memory_order_relaxed) > 8};
  Clock::time_point began_ = Clock::now();
};

// Returns how many bytes there were.
size_t read_range(int descriptor, u8* to, size_t size, u64 offset, const std::string& name) {
  size_t done = 0;
  for (i64 got = 1; got && done < size; done += size_t(std::max<i64>(got, 0))) {
    got = read_at(descriptor, to + done, std::min<size_t>(size - done, 1 << 30), offset + done);
    if (got < 0 && errno != EINTR) throw FileError(errno, name);
  }
  return done;
}

struct WholeFiles : Segment {
  Bytes read(const Span& span, Buffer& scratch) const override {
    size_t size;
    return read_part(span, 0, SIZE_MAX, scratch, size);
  }

  Bytes read_part(Span span, u64 first, size_t count, Buffer& scratch, size_t& size) const override {
    const std::string& path = paths[size_t(span.number)];
    DiskVisit visit;
    struct Open {
      int descriptor;
      ~Open() { descriptor >= 0 && close(descriptor); }
    } file{path.find('\0') == path.npos ? open_for_reading(path) : (errno = ENOENT, -1)};
    struct stat found;
    if (file.descriptor < 0 || fstat(file.descriptor, &found)) throw FileError(errno, path);
    if ((found.st_mode & S_IFMT) != S_IFREG) throw FileError((found.st_mode & S_IFMT) == S_IFDIR ? EISDIR : ESPIPE, path);
    size = size_t(found.st_size);
    // Some file systems give every file a size of 0.
    for (size_t room = 4096; !size; room *= 2) {
      size_t got = read_range(file.descriptor, scratch.reserve(room), room, 0, path);
      if (got < room) return {scratch.data(), size = got};
    }
    visit.bytes = count = std::min<u64>(count, size - std::min<u64>(first, size));
    return read_range(file.descriptor, scratch.reserve(count), count, first, path) == count ? Bytes{scratch.data(), count} : Bytes{};
  }
  std::pair<std::string, i64> origin(const Span& span) const override { return {paths[size_t(span.number)], -1}; }

  std::vector<std::string> paths;
};

class FileSegment : public Segment {
 public:
  FileSegment(std::string called, std::string path, int descriptor, u64 size, bool copy, bool mapped)
      : path_(std::move(path)), copy_(copy && !path_.empty()), mapped_(mapped) {
    name = std::move(called);
    end = size;
    fstat(descriptor, &identity_);
    if (!mapped) keep(descriptor);
  }

  ~FileSegment() override {
    if (kept_ >= 0) close(kept_), open_files--;
  }

  Bytes read(const Span& span, Buffer& scratch) const override {
    DiskVisit visit;
    size_t size = visit.bytes = span.end - span.offset;
    auto whole = [&](int descriptor) { return read_range(descriptor, scratch.reserve(size), size, span.offset, name) == size; };
    try {
      if (kept_ >= 0 && whole(kept_)) return {scratch.data(), size};
      if (kept_ >= 0 && !copy_) return {};
    } catch (const FileError&) {
      // On a network disk, a new descriptor may work where the old one has gone stale.
      if (Reopened(*this).descriptor < 0) throw;
    }
    if (path_.empty()) throw FileError(EIO, name);
    Reopened file(*this);
    if (file.descriptor < 0) throw FileGone(name, copy_ ? path_ : "");
    if (mapped_ && !copy_ && kept_ < 0) keep(file.descriptor);
    return whole(file.descriptor) ? Bytes{scratch.data(), size} : Bytes{};
  }

  bool loose() const override { return copy_ && kept_ < 0; }

#ifdef POSIX_FADV_WILLNEED
  void will_need(u64 offset, u64 size) const override {
    auto advise = [&](int descriptor) { posix_fadvise(descriptor, off_t(offset), off_t(size), POSIX_FADV_WILLNEED); };
    advise(kept_ >= 0 ? kept_.load() : Reopened(*this).descriptor);
  }
#endif

 private:
  // A new descriptor, if the path still names the same file.
  struct Reopened {
    explicit Reopened(const FileSegment& file) : descriptor(open_for_reading(file.path_)) {
      if (descriptor < 0 && errno != ENOENT && errno != ENOTDIR) throw FileError(errno, file.name);
      struct stat now;
      if (descriptor >= 0 && (fstat(descriptor, &now) || !file.is_same_file(now))) close(std::exchange(descriptor, -1));
    }
    ~Reopened() {
      if (descriptor >= 0) close(descriptor);
    }

    int descriptor;
  };

  // A copy's path says what it holds. An inode's number may be given to a new file, unless a mapping holds on to it.
  bool is_same_file(const struct stat& now) const {
    if (copy_) return u64(now.st_size) == end;
    return now.st_ino == identity_.st_ino && (mapped_ || modified(now) == modified(identity_));
  }

  // Keeps a duplicate if there is room for one. A file with no path cannot be opened again, so it always tries.
  void keep(int descriptor) const {
    int held = open_files++, none = -1;
    int own = path_.empty() ? duplicate(descriptor, 0) : held < most_open_files ? duplicate(descriptor, held) : -1;
    if (own >= 0 && kept_.compare_exchange_strong(none, own)) return;
    if (own >= 0) close(own);
    open_files--;
  }

  const std::string path_;
  const bool copy_, mapped_;
  struct stat identity_ = {};
  mutable std::atomic<int> kept_{-1};
};

}  // namespace

SegmentPtr memory_segment(std::string name, u64 begin, const std::vector<Bytes>& pieces) {
  size_t size = 0;
  for (Bytes piece : pieces) size += piece.size;
  auto segment = std::make_shared<MemorySegment>();
  segment->buffer = Buffer(size);
  u8* to = segment->buffer.data();
  for (Bytes piece : pieces) to = std::copy(piece.data, piece.end(), to);
  segment->name = std::move(name);
  segment->data = segment->buffer.data();
  segment->begin = begin;
  segment->end = begin + size;
  return segment;
}

int set_most_open_files(int count) { return most_open_files.exchange(count); }

SegmentPtr whole_files(std::vector<std::string> paths) {
  auto segment = std::make_shared<WholeFiles>();
  segment->paths = std::move(paths);
  return segment;
}

SegmentPtr file_segment(std::string name, std::string path, int descriptor, u64 size, bool copy) {
  return std::make_shared<FileSegment>(std::move(name), std::move(path), descriptor, size, copy, false);
}

SegmentPtr file_behind_mapping(std::string name, std::string path, int descriptor, u64 size, bool copy) {
  return std::make_shared<FileSegment>(std::move(name), std::move(path), descriptor, size, copy, true);
}

}  // namespace plait
