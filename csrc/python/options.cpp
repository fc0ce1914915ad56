#include "python/options.h"

#include <pybind11/stl.h>

#include "options/flags.h"
#include "passes/expand/expand.h"
#include "passes/op_names.h"
#include "passes/optimizer.h"

namespace py = pybind11;

namespace gk {
namespace {

using Flags = std::vector<std::pair<std::string, std::string>>;

Options optionsFrom(const std::string& text, const Flags& overrides) {
  std::vector<Flag> flags = splitFlags(text);
  for (const auto& [key, value] : overrides) flags.push_back({key, value});
  return parseOptions(flags, resolveOpName);
}

}  // namespace

void bindOptions(py::module_& module) {
  py::class_<Options>(module, "Options")
      .def(py::init(&optionsFrom), py::arg("text"), py::arg("overrides") = Flags{})
      .def("__str__", [](const Options& options) { return toText(options); })
      .def("enables", &isPassEnabled, py::arg("stage"), py::arg("name"), py::arg("by_default"))
      .def_readonly("opt_level", &Options::optLevel)
      .def_readonly("strict", &Options::strict)
      .def_readonly("verify", &Options::verify)
      .def_readonly("dump_as_text", &Options::dumpAsText)
      .def_readonly("freeze_weights", &Options::freezeWeights)
      .def_property_readonly("admits_every_op", &admitsEveryOp)
      .def_property_readonly("uses_operators", [](const Options& options) {
        return options.executor == Options::Executor::Operators;
      });

  py::class_<Dump>(module, "Dump")
      .def(py::init<bool>())
      .def("write", py::overload_cast<const std::string&, const std::string&>(&Dump::write));
}

}  // namespace gk
