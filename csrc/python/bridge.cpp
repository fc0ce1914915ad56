#include "python/bridge.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/python_variable.h>

#include "options/options.h"
#include "python/signals.h"
#include "runtime/python_object.h"
#include "runtime/weight_stamp.h"

namespace gk {
namespace {

using c10::IValue;

class HeldObject final : public PythonObject {
 public:
  explicit HeldObject(py::handle object) : object_(py::reinterpret_borrow<py::object>(object)) {}
  ~HeldObject() override {
    const py::gil_scoped_acquire gil;
    object_ = {};
  }

  IValue call(c10::ArrayRef<IValue> arguments) const override {
    const py::gil_scoped_acquire gil;
    py::tuple objects(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) objects[i] = toPython(arguments[i]);
    return fromPython(object_(*objects));
  }

  const py::object& object() const { return object_; }

 private:
  py::object object_;
};

py::list listOf(c10::ArrayRef<IValue> values) {
  py::list list(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    PyList_SET_ITEM(list.ptr(), i, toPython(values[i]).release().ptr());
  }
  return list;
}

// A dispatch mode must see every op, unless it says that it need not look inside compiled code.
bool modesNeedEveryOp() {
  if (c10::impl::TorchDispatchModeTLS::stack_len() == 0) return false;
  const py::object modes = py::module_::import("torch.utils._python_dispatch")
                               .attr("_get_current_dispatch_mode_stack")();
  for (const py::handle mode : modes) {
    if (!mode.attr("ignore_compile_internals")().cast<bool>()) return true;
  }
  return false;
}

}  // namespace

IValue fromPython(py::handle object) {
  PyObject* raw = object.ptr();
  if (THPVariable_CheckExact(raw)) return THPVariable_Unpack(raw);
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow == 0) return value;
  }
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (object.is_none()) return {};
  if (THPVariable_Check(raw)) return THPVariable_Unpack(raw);
  if (PyTuple_Check(raw) || PyList_Check(raw)) {
    std::vector<IValue> elements;
    for (const py::handle element : object) elements.push_back(fromPython(element));
    return c10::ivalue::Tuple::create(std::move(elements));
  }
  return IValue::make_capsule(c10::make_intrusive<HeldObject>(object));
}

py::object toPython(const IValue& value) {
  if (value.isTensor()) {
    PyObject* tensor = THPVariable_Wrap(value.toTensor());
    if (tensor == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(tensor);
  }
  if (value.isNone()) return py::none();
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt()) return py::int_(value.toInt());
  if (value.isDouble()) return py::float_(value.toDouble());
  if (value.isString()) return py::str(value.toStringRef());
  if (value.isTuple()) return py::tuple(listOf(value.toTupleRef().elements()));
  if (value.isList()) return listOf(value.toListRef());
  if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    return py::reinterpret_steal<py::object>(PyComplex_FromDoubles(number.real(), number.imag()));
  }
  return dynamic_cast<const HeldObject&>(*value.toCapsule()).object();
}

void logUnfusedRun(const Program& program, bool isFirst) {
  const py::object log = py::module_::import("logging").attr("getLogger")("torch_gk");
  log.attr(isFirst ? "warning" : "info")("a call ran unfused because %s", program.unfusedReason());
}

BoxedProgram::BoxedProgram(const std::string& transcription, const Options& options,
                           py::list constants)
    : constants_(std::move(constants)) {
  HANDLE_TH_ERRORS
  if (options.freezeWeights) py::module_::import("torch_gk._optimizers").attr("watch_steps")();
  const py::gil_scoped_release noGil;
  program_ = std::make_unique<const Program>(transcription, options);
  END_HANDLE_TH_ERRORS_PYBIND
}

py::list BoxedProgram::operator()(const py::list& inputs) const {
  HANDLE_TH_ERRORS
  // Dropping the last C++ reference to a tensor that has a Python object takes the GIL. So inputs
  // that Python holds anyway stay pinned until the GIL is back.
  Stack stack, pinned;
  stack.reserve(inputs.size() + constants_.size());
  pinned.reserve(stack.capacity());
  for (const py::handle input : inputs) {
    const bool isShared = Py_REFCNT(input.ptr()) > 1;
    stack.push_back(fromPython(input));
    if (isShared) pinned.push_back(stack.back());
  }
  for (const py::handle constant : constants_) {
    pinned.push_back(stack.emplace_back(fromPython(constant)));
  }
  PyList_SetSlice(inputs.ptr(), 0, PY_SSIZE_T_MAX, nullptr);
  const bool unfused = modesNeedEveryOp();
  const int64_t unfusedRuns = program_->unfusedRuns();
  {
    const py::gil_scoped_release noGil;
    unfused ? program_->runUnfused(stack, checkSignals) : program_->run(stack, checkSignals);
  }
  if (program_->unfusedRuns() != unfusedRuns) logUnfusedRun(*program_, unfusedRuns == 0);
  return listOf(stack);
  END_HANDLE_TH_ERRORS_PYBIND
}

void noteWrites(const py::list& tensors) {
  for (const py::handle tensor : tensors) {
    if (THPVariable_Check(tensor.ptr())) WeightStamp::noteWrite(THPVariable_Unpack(tensor.ptr()));
  }
}

}  // namespace gk
