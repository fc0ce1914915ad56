#include "python/archive.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include "archive/container.h"
#include "archive/method.h"
#include "archive/stored_graph.h"
#include "manifest/checksum.h"
#include "python/bridge.h"
#include "python/signals.h"
#include "support/text.h"

namespace py = pybind11;

namespace gk {
namespace {

using Kind = Nesting::Kind;

py::object objectOf(const Argument& literal) {
  if (const auto* flag = literal.as<bool>()) return py::bool_(*flag);
  if (const auto* integer = literal.as<int64_t>()) return py::int_(*integer);
  if (const auto* real = literal.as<double>()) return py::float_(*real);
  if (const auto* text = literal.as<std::string>()) return py::str(*text);
  return py::none();
}

std::string reprOf(py::handle object) { return py::repr(object); }

// A Nesting with its Python objects made ahead.
class PythonNesting {
 public:
  PythonNesting(const Nesting& nesting, std::string path)
      : kind_(nesting.kind), path_(std::move(path)), literal_(objectOf(nesting.literal)) {
    for (const Argument& key : nesting.keys) keys_.push_back(objectOf(key));
    for (size_t i = 0; i < nesting.children.size(); ++i)
      children_.emplace_back(nesting.children[i], path_ + nesting.stepTo(i));
    if (kind_ == Kind::Record) {
      const py::object namedtuple = py::module_::import("collections").attr("namedtuple");
      recordType_ = namedtuple(literal_, keys_, py::arg("rename") = true);
    }
  }

  void flatten(py::handle object, Stack& values) const {
    if (kind_ == Kind::Value) return values.push_back(fromPython(object));
    if (kind_ == Kind::Constant) return requireConstant(object);
    const bool hasKeys = kind_ == Kind::Dict || kind_ == Kind::Record;
    const bool isDict = PyDict_Check(object.ptr());
    const bool isSequence = PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
    TORCH_CHECK_TYPE(kind_ == Kind::Record || (hasKeys ? isDict : isSequence), path_, " must be a ",
                     hasKeys ? "dict" : "tuple or a list");
    TORCH_CHECK_VALUE((!isDict && !isSequence) || py::len(object) == children_.size(), path_,
                      " has ", py::len(object), " entries, and must have ", children_.size());
    for (size_t i = 0; i < children_.size(); ++i) {
      const bool isThere =
          isSequence || (isDict ? object.contains(keys_[i]) : py::hasattr(object, keys_[i]));
      TORCH_CHECK_VALUE(isThere, children_[i].path_, " is missing");
      const py::object child = isSequence ? py::object(object[py::int_(i)])
                               : isDict   ? py::object(object[keys_[i]])
                                          : py::object(object.attr(keys_[i]));
      children_[i].flatten(child, values);
    }
  }

  py::object build(Stack::const_iterator& next) const {
    if (kind_ == Kind::Value) return toPython(*next++);
    if (kind_ == Kind::Constant) return literal_;
    py::tuple parts(children_.size());
    for (size_t i = 0; i < children_.size(); ++i) parts[i] = children_[i].build(next);
    if (kind_ == Kind::Tuple) return parts;
    if (kind_ == Kind::List) return py::list(parts);
    if (kind_ == Kind::Record) return recordType_(*parts);
    py::dict entries;
    for (size_t i = 0; i < keys_.size(); ++i) entries[keys_[i]] = parts[i];
    return entries;
  }

 private:
  void requireConstant(py::handle object) const {
    const auto isNan = [](py::handle x) {
      return PyFloat_Check(x.ptr()) && std::isnan(PyFloat_AS_DOUBLE(x.ptr()));
    };
    const bool isEqual = !fromPython(object).isTensor() &&
                         (literal_.equal(object) || (isNan(literal_) && isNan(object)));
    TORCH_CHECK_VALUE(isEqual, path_, " must be ", reprOf(literal_), ", as at export");
  }

  Kind kind_;
  std::string path_;
  py::object literal_, recordType_;
  std::vector<py::object> keys_;
  std::vector<PythonNesting> children_;
};

// A method with the signature that it was exported with.
class PythonMethod {
 public:
  explicit PythonMethod(std::shared_ptr<const Method> method)
      : method_(std::move(method)), results_(method_->convention().results, "") {
    const CallingConvention& convention = method_->convention();
    for (size_t i = 0; i < convention.parameters.children.size(); ++i) {
      parameters_.emplace_back(convention.parameters.children[i], convention.nameOf(i));
      names_.emplace_back(convention.nameOf(i));
    }
  }

  py::object operator()(const py::args& positional, const py::kwargs& keywords) const {
    HANDLE_TH_ERRORS
    // Dropping the last C++ reference to a tensor that has a Python object takes the GIL.
    const Stack pinned = flatten(positional, keywords);
    Stack stack = pinned;
    const int64_t unfusedRuns = program().unfusedRuns();
    {
      const py::gil_scoped_release noGil;
      method_->run(stack, checkSignals);
    }
    if (program().unfusedRuns() != unfusedRuns) logUnfusedRun(program(), unfusedRuns == 0);
    auto next = stack.cbegin();
    return results_.build(next);
    END_HANDLE_TH_ERRORS_PYBIND
  }

  const Program& program() const { return method_->program(); }
  std::string signature() const { return method_->signature(); }

 private:
  Stack flatten(const py::args& positional, const py::kwargs& keywords) const {
    const CallingConvention& convention = method_->convention();
    const size_t given = positional.size();
    TORCH_CHECK_TYPE(given <= convention.positional, signature(), " takes ", convention.positional,
                     " positional arguments, not ", given);
    for (const auto& keyword : keywords) {
      const auto isIt = [&](const py::str& name) { return name.equal(keyword.first); };
      TORCH_CHECK_TYPE(std::any_of(names_.begin() + given, names_.end(), isIt), signature(),
                       " got an unexpected or repeated argument ", reprOf(keyword.first));
    }
    Stack values;
    values.reserve(parameters_.size());
    for (size_t i = 0; i < parameters_.size(); ++i) {
      PyObject* argument = i < given ? PyTuple_GET_ITEM(positional.ptr(), i)
                                     : PyDict_GetItem(keywords.ptr(), names_[i].ptr());
      TORCH_CHECK_TYPE(argument, signature(), " lacks the argument ", convention.nameOf(i));
      parameters_[i].flatten(argument, values);
    }
    return values;
  }

  std::shared_ptr<const Method> method_;
  std::vector<py::str> names_;
  std::vector<PythonNesting> parameters_;
  PythonNesting results_;
};

template <typename Source>
py::dict loadByName(const Source& source, const std::optional<std::string>& deviceName) {
  HANDLE_TH_ERRORS
  const auto device = deviceName ? std::optional(c10::Device(*deviceName)) : std::nullopt;
  const Methods methods = [&] {
    const py::gil_scoped_release noGil;
    return loadMethods(source, device);
  }();
  py::dict byName;
  for (const auto& method : methods) byName[py::str(method->name())] = PythonMethod(method);
  return byName;
  END_HANDLE_TH_ERRORS_PYBIND
}

}  // namespace

void bindArchive(py::module_& module) {
  py::class_<PythonMethod>(module, "Method")
      .def("__call__", &PythonMethod::operator())
      .def("__repr__", &PythonMethod::signature)
      .def("_steps", [](const PythonMethod& self) { return self.program().describe(); })
      .def("_unfused_runs", [](const PythonMethod& self) { return self.program().unfusedRuns(); });

  module.def("load_file", [](const std::string& path, const std::optional<std::string>& device) {
    return loadByName(std::filesystem::path(path), device);
  });
  module.def("load_bytes", [](std::string_view bytes, const std::optional<std::string>& device) {
    return loadByName(std::as_bytes(std::span(bytes)), device);
  });

  module.attr("PROGRAM_FORMAT") = kProgramFormat;
  module.def("stored_graph", &writeStoredGraph);
  module.def("check_manifest", [](std::string_view text) { parseManifest(text); });
  module.def("checksum", [](const py::buffer& bytes) {
    const py::buffer_info view = bytes.request();
    return checksumOf({static_cast<const char*>(view.ptr), static_cast<size_t>(view.size)});
  });
}

}  // namespace gk
