// The module itself: start-up, errors, jobs and settings.
#define PLAIT_IMPORTS_NUMPY
#include <cerrno>

#include "bindings/python.h"
#include "storage/segment.h"

namespace plait::py {
namespace {

std::vector<void (*)(nb::module_&)>& binders() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

PyObject* make_error = nullptr;

// Raises the exception that some Python code makes. If that code itself raises, as it does when a signal handler
// interrupts it, its exception is raised unchanged: nanobind would make a RuntimeError of it.
template <class Make>
void raise_made(Make make) {
  try {
    nb::object error = make();
    PyErr_SetObject(error.type().ptr(), error.ptr());
  } catch (nb::python_error& interruption) {
    interruption.restore();
  }
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const DataError& fault) {
    raise_made([&] {
      return nb::handle(make_error)(fault.kind == DataError::Loss, to_text(fault.what()), to_text(fault.path), fault.offset, fault.record,
                                    to_text(fault.feature), fault.step);
    });
  } catch (const FileGone& gone) {
    raise_made([&] { return nb::module_::import_("plait._storage.data_file").attr("gone")(to_text(gone.what()), !gone.copy.empty()); });
  } catch (const FileError& failure) {
    errno = failure.code;
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, failure.what());
  }
}

}  // namespace

Binder::Binder(void (*bind)(nb::module_&)) { binders().push_back(bind); }

Pending::Pending(std::unique_ptr<Job> job, nb::object keep, std::function<nb::object()> finish)
    : keep_(std::move(keep)), job_(std::move(job)), finish_(std::move(finish)) {
  guard_mappings();
  job_->submit();
}

Any Pending::result() {
  // A finished job keeps the GIL: winning it back from a busy thread takes 5 ms.
  while (!job_->done()) {
    bool over;
    {
      nb::gil_scoped_release release;
      over = job_->wait(std::chrono::milliseconds(100));
    }
    if (!over && PyErr_CheckSignals()) throw nb::python_error();
  }
  job_->rethrow();
  return finish_();
}

}  // namespace plait::py

NB_MODULE(_native, m) {
  using namespace plait;
  using namespace plait::py;
  if (_import_array() < 0) throw nb::python_error();
  // Daemon threads may hold our objects when the interpreter exits.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  m.def("set_error_factory", [](Any factory) { make_error = factory.release().ptr(); }, "factory"_a);
  m.def("thread_count", thread_count);
  m.def("set_thread_count", set_thread_count, "count"_a);
  m.def("helped_seconds", helped_seconds, "The CPU time that Python's threads have spent on the pool's tasks.");
  m.def("set_accelerated", set_accelerated, "on"_a);
  nb::class_<Pending>(m, "Pending").def("result", &Pending::result);
  nb::class_<Kernel>(m, "Kernel").def(nb::init<>(), "One that declines every row.");
  for (auto bind : binders()) bind(m);
}
