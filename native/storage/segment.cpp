#include "storage/segment.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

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
int open_for_reading(const std::string& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); }  // or a pipe would hang
i64 read_at(int descriptor, u8* to, size_t size, u64 offset) { return pread(descriptor, to, size, off_t(offset)); }

#endif

std::atomic<int> open_files{0};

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
    const std::string& path = paths[size_t(span.number)];
    struct Open {
      int descriptor;
      ~Open() { descriptor >= 0 && close(descriptor); }
    } file{path.find('\0') == path.npos ? open_for_reading(path) : (errno = ENOENT, -1)};
    struct stat found;
    if (file.descriptor < 0 || fstat(file.descriptor, &found)) throw FileError(errno, path);
    if ((found.st_mode & S_IFMT) != S_IFREG) throw FileError((found.st_mode & S_IFMT) == S_IFDIR ? EISDIR : ESPIPE, path);
    size_t size = size_t(found.st_size);
    // Some file systems give every file a size of 0.
    for (size_t room = 4096; !size; room *= 2) {
      size_t got = read_range(file.descriptor, scratch.reserve(room), room, 0, path);
      if (got < room) return {scratch.data(), got};
    }
    return read_range(file.descriptor, scratch.reserve(size), size, 0, path) == size ? Bytes{scratch.data(), size} : Bytes{};
  }
  std::pair<std::string, i64> origin(const Span& span) const override { return {paths[size_t(span.number)], -1}; }

  std::vector<std::string> paths;
};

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

  Bytes read(const Span& span, Buffer& scratch) const override {
    Lease file(*this);
    size_t size = span.end - span.offset;
    bool whole = file.descriptor >= 0 && read_range(file.descriptor, scratch.reserve(size), size, span.offset, name) == size;
    return whole ? Bytes{scratch.data(), size} : Bytes{};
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
      if (descriptor < 0 && errno != ENOENT) throw FileError(errno, file.name);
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

SegmentPtr whole_files(std::vector<std::string> paths) {
  auto segment = std::make_shared<WholeFiles>();
  segment->paths = std::move(paths);
  return segment;
}

SegmentPtr file_segment(std::string name, std::string path, int descriptor, u64 size) {
  auto segment = std::make_shared<FileSegment>(std::move(path), descriptor);
  segment->name = std::move(name);
  segment->end = size;
  return segment;
}

}  // namespace plait
