#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "codegen/cpu/limits.h"
#include "codegen/cpu/target.h"
#include "options/options.h"
#include "python/archive.h"
#include "python/bridge.h"
#include "python/cuda.h"
#include "python/operators.h"
#include "python/options.h"
#include "runtime/stopwatch.h"
#include "runtime/torch_threads.h"

namespace py = pybind11;

namespace gk {
namespace {

const char* kindName(const StepDescription& step) {
  constexpr const char* kNames[] = {"input", "kernel", "fallback", "host", "output"};
  return kNames[static_cast<int>(step.kind)];
}

void bindProgram(py::module_& module) {
  py::class_<Timing>(module, "Timing")
      .def_readonly("seconds", &Timing::seconds)
      .def_readonly("runs", &Timing::runs)
      .def_readonly("shapes", &Timing::shapes);
  module.def("time_round", [](std::optional<int> round) {
    Stopwatch::setRound(round.value_or(Stopwatch::kNoRound));
  });

  py::class_<StepDescription>(module, "Step")
      .def_property_readonly("kind", &kindName)
      .def_readonly("name", &StepDescription::name)
      .def_readonly("inputs", &StepDescription::inputs)
      .def_readonly("types", &StepDescription::types)
      .def_readonly("ops", &StepDescription::ops)
      .def_readonly("positions", &StepDescription::positions)
      .def_readonly("lines", &StepDescription::lines)
      .def_readonly("modules", &StepDescription::modules)
      .def_readonly("operands", &StepDescription::operands)
      .def_readonly("flops", &StepDescription::flops)
      .def_readonly("timing", &StepDescription::timing)
      .def_readonly("reason", &StepDescription::reason)
      .def_readonly("apart", &StepDescription::apart)
      .def_readonly("schedule", &StepDescription::schedule)
      .def_readonly("source", &StepDescription::source)
      .def_readonly("bytes_moved", &StepDescription::bytesMoved)
      .def("__repr__", [](const StepDescription& step) {
        return py::str("<{} {}>").format(kindName(step), step.name);
      });

  py::class_<BoxedProgram>(module, "Program", py::dynamic_attr())
      .def(py::init<const std::string&, const Options&, py::list>())
      .def("__call__", &BoxedProgram::operator())
      .def("steps", [](const BoxedProgram& self) { return self.program().describe(); })
      .def_property_readonly("unfused_runs",
                             [](const BoxedProgram& self) { return self.program().unfusedRuns(); })
      .def_property_readonly("unfused_reason", [](const BoxedProgram& self) {
        return self.program().unfusedReason();
      });
  module.def("note_writes", &noteWrites);
}

std::pair<std::string_view, bool> cpuTarget() {
  const cpu::Target target = cpu::hostTarget();
  return {nameOf(target.isa), target.jit};
}

std::pair<double, double> cpuLimits() {
  const cpu::Limits limits = cpu::measureLimits(cpu::hostTarget().isa, kTorchThreads);
  return {limits.flops, limits.bytes};
}

}  // namespace
}  // namespace gk

PYBIND11_MODULE(_C, module) {
  gk::bindOptions(module);
  gk::bindProgram(module);
  module.def("cpu_target", &gk::cpuTarget);
  module.def("cpu_limits", &gk::cpuLimits);
  gk::bindCuda(module);
  gk::bindOperators(module);
  gk::bindArchive(module);
}
