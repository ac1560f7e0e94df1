// Segments, what is found by going through one in order, and other mapped files.
#include <algorithm>

#include "bindings/python.h"
#include "formats/framing.h"
#include "formats/lines.h"
#include "storage/crc32c.h"

#ifndef _WIN32
#include <sys/mman.h>
#endif

namespace plait::py {
namespace {

void check_readable(const Segment& segment, u64 offset) {
  if (!segment.data || offset < segment.begin || offset > segment.end) throw nb::value_error("the offset is not in a segment in memory");
  guard_mappings();
}

Array offsets_array(const std::vector<u64>& offsets) { return copy_of(NPY_UINT64, offsets.data(), offsets.size()); }

std::tuple<Array, u64, std::optional<std::string>> scan_segment(const Segment& segment, u64 offset, u64 max_records, u64 max_bytes) {
  check_readable(segment, offset);
  Scan found;
  {
    nb::gil_scoped_release release;
    found = scan(segment, offset, max_records, max_bytes);
  }
  return {offsets_array(found.offsets), found.needed, found.fault ? std::optional<std::string>(found.fault) : std::nullopt};
}

std::tuple<Array, Array, std::vector<std::tuple<u64, u64, std::string>>, u64> salvage_segment(const Segment& segment, u64 offset, u64 max_bytes) {
  check_readable(segment, offset);
  Salvage found;
  {
    nb::gil_scoped_release release;
    found = salvage(segment, offset, max_bytes);
  }
  std::vector<std::tuple<u64, u64, std::string>> damage;
  for (Damage place : found.damage) damage.emplace_back(place.offset, place.size, place.reason);
  return {offsets_array(found.starts), offsets_array(found.ends), damage, found.stop};
}

nb::bytes frame(const nb::bytes& payload) {
  if (payload.size() > kMaxRecordSize) throw nb::value_error("a record must be smaller than 2 GiB");
  auto out = checked<nb::bytes>(PyBytes_FromStringAndSize(nullptr, Py_ssize_t(payload.size() + kFrameOverhead)));
  write_frame(view(payload), const_cast<u8*>(view(out).data));
  return out;
}

[[maybe_unused]] constexpr const char* kMappedFile = "plait.mapped_file";

// Python's own mappings each hold a descriptor, and a table may have thousands of files.
std::optional<Array> map_file([[maybe_unused]] int descriptor, [[maybe_unused]] size_t size) {
#ifndef _WIN32
  if (void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0); data != MAP_FAILED) {
    nb::capsule owner(new Bytes{static_cast<u8*>(data), size}, kMappedFile, [](void* held) noexcept {
      std::unique_ptr<Bytes> mapped(static_cast<Bytes*>(held));
      munmap(const_cast<u8*>(mapped->data), mapped->size);
    });
    npy_intp length = npy_intp(size);
    auto array = checked<Array>(PyArray_New(&PyArray_Type, 1, &length, NPY_UINT8, nullptr, data, 0, NPY_ARRAY_CARRAY_RO, nullptr));
    if (PyArray_SetBaseObject(array.raw(), owner.release().ptr())) throw nb::python_error();
    return array;
  }
#endif
  return {};
}

void release_pages([[maybe_unused]] const Array& mapped) {
#ifndef _WIN32
  // Memory of any other kind would be lost.
  if (!PyArray_BASE(mapped.raw()) || !PyCapsule_IsValid(PyArray_BASE(mapped.raw()), kMappedFile)) throw nb::value_error("not an array that map_file gave");
  madvise(mapped.data(), mapped.nbytes(), MADV_DONTNEED);
#endif
}

void bind_segments(nb::module_& m) {
  nb::class_<Segment>(m, "Segment")
      .def_ro("end", &Segment::end)
      .def_prop_ro("faulted", &Segment::faulted)
      .def_prop_ro("loose", &Segment::loose)
      .def("slice", [](const Segment& self, u64 offset, u64 size) {
        check_readable(self, offset);
        return to_bytes({self.at(offset), std::min(size, self.end - offset)});
      }, "offset"_a, "size"_a);
  m.def("memory_segment", [](const nb::str& name, u64 begin, const std::vector<nb::bytes>& pieces) {
    std::vector<Bytes> views = views_of(pieces);
    std::string called = from_text(name);
    nb::gil_scoped_release release;
    return memory_segment(std::move(called), begin, views);
  }, "name"_a, "begin"_a, "pieces"_a);
  m.def("split_lines", [](const nb::str& name, u64 offset, const std::vector<nb::bytes>& pieces, u8 end, i64 first) {
    std::vector<Bytes> views = views_of(pieces);
    std::string called = from_text(name);
    nb::gil_scoped_release release;
    return split_lines(std::move(called), offset, views, end, first);
  }, "name"_a, "offset"_a, "pieces"_a, "end"_a, "first"_a);
  m.def("mapped_segment", [](const nb::str& name, const nb::str& path, int descriptor, u64 size, bool copy) {
    SegmentPtr segment = mapped_segment(from_text(name), from_text(path), descriptor, size, copy);
    return segment ? std::optional(segment) : std::nullopt;
  }, "name"_a, "path"_a, "descriptor"_a, "size"_a, "copy"_a = false);
  m.def("file_segment", [](const nb::str& name, const nb::str& path, int descriptor, u64 size, bool copy) {
    return file_segment(from_text(name), from_text(path), descriptor, size, copy);
  }, "name"_a, "path"_a, "descriptor"_a, "size"_a, "copy"_a = false);
  m.def("set_most_open_files", set_most_open_files, "count"_a);
  m.def("page_faults", [] { return page_faults.load(); }, "How many pages of mapped files could not be read.");
  m.def("map_file", map_file, "descriptor"_a, "size"_a, "A whole file as bytes, if it can be mapped.");
  m.def("release_pages", release_pages, "mapped"_a, "Takes a mapped file out of this process's memory until it is next read.");
}

void bind_framing(nb::module_& m) {
  nb::class_<Framing>(m, "Framing")
      .def_static("of_records", [] { return &kRecordFraming; }, nb::rv_policy::reference)
      .def_static("of_pieces", [] { return &kPieceFraming; }, nb::rv_policy::reference);
  m.def("crc32c", [](const nb::bytes& data) { return crc32c(view(data)); }, "data"_a);
  m.def("crc32c", [](const Array& data) { return crc32c(view_of(data).bytes); }, "data"_a);
  m.def("frame", frame, "payload"_a);
  m.def("valid_header", [](const nb::bytes& head) { return head.size() >= kHeaderSize && valid_header(view(head).data); }, "head"_a);
  m.def("scan", scan_segment, "segment"_a, "offset"_a, "max_records"_a, "max_bytes"_a,
        "The whole records' starts and their end; the size of a record that the segment cuts short; what is wrong.");
  m.def("salvage", salvage_segment, "segment"_a, "offset"_a, "max_bytes"_a,
        "The sound records' starts and ends; each damaged place's offset, size and reason; where it stopped.");
}

Binder binder([](nb::module_& m) {
  bind_segments(m);
  bind_framing(m);
});

}  // namespace
}  // namespace plait::py
