#include "storage/segment.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "runtime/buffer.h"

#ifdef _WIN32
#define NOMINMAX
#include <io.h>
#include <windows.h>
#else
#include <unistd.h>
#endif

namespace plait {
namespace {

struct MemorySegment : Segment {
  Buffer buffer;
};

#ifdef _WIN32

// Windows allows thousands of descriptors, and a file that is open there cannot be replaced.
constexpr int kMaxOpen = 8000;

int duplicate(int descriptor) { return _dup(descriptor); }
int open_for_reading(const std::string& path) { return _open(path.c_str(), _O_RDONLY | _O_BINARY); }

i64 read_at(int descriptor, u8* to, size_t size, u64 offset) {
  OVERLAPPED place = {};
  place.Offset = DWORD(offset);
  place.OffsetHigh = DWORD(offset >> 32);
  DWORD got = 0;
  return ReadFile(HANDLE(_get_osfhandle(descriptor)), to, DWORD(size), &got, &place) ? got : 0;
}

#else

constexpr int kMaxOpen = 128;  // well under the usual limits of 256 and 1,024

int duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }
int open_for_reading(const std::string& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC); }
i64 read_at(int descriptor, u8* to, size_t size, u64 offset) { return pread(descriptor, to, size, off_t(offset)); }

#endif

std::atomic<int> open_files{0};

class FileSegment : public Segment {
 public:
  FileSegment(std::string path, int descriptor) : path_(std::move(path)) {
    fstat(descriptor, &identity_);
    if (open_files++ < kMaxOpen) kept_ = duplicate(descriptor);
    if (kept_ < 0) open_files--;
  }

  ~FileSegment() override {
    if (kept_ >= 0) close(kept_), open_files--;
  }

  bool read(u64 offset, u8* to, size_t size) const override {
    Lease file(*this);
    while (size && file.descriptor >= 0) {
      i64 got = read_at(file.descriptor, to, std::min<size_t>(size, 1 << 30), offset);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) return false;
      to += got, offset += u64(got), size -= size_t(got);
    }
    return !size;
  }

#ifdef POSIX_FADV_WILLNEED
  void will_need(u64 offset, u64 size) const override {
    Lease file(*this);
    if (file.descriptor >= 0) posix_fadvise(file.descriptor, off_t(offset), off_t(size), POSIX_FADV_WILLNEED);
  }
#endif

 private:
  // The kept descriptor, or a new one if the path still names the same file.
  struct Lease {
    explicit Lease(const FileSegment& file) : descriptor(file.kept_), owned(descriptor < 0) {
      if (!owned) return;
      descriptor = open_for_reading(file.path_);
      if (descriptor < 0 && errno != ENOENT) throw std::system_error(errno, std::generic_category(), file.name);
      struct stat now;
      const struct stat& then = file.identity_;
      if (descriptor >= 0 && (fstat(descriptor, &now) || now.st_ino != then.st_ino || now.st_mtime != then.st_mtime)) {
        close(std::exchange(descriptor, -1));
      }
    }
    ~Lease() {
      if (owned && descriptor >= 0) close(descriptor);
    }

    int descriptor;
    bool owned;
  };

  std::string path_;
  struct stat identity_ = {};
  int kept_ = -1;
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

SegmentPtr file_segment(std::string name, std::string path, int descriptor, u64 size) {
  auto segment = std::make_shared<FileSegment>(std::move(path), descriptor);
  segment->name = std::move(name);
  segment->end = size;
  return segment;
}

}  // namespace plait
