#include "python/operators.h"

#include <ATen/core/function_schema.h>
#include <pybind11/stl.h>

#include "ir/text.h"
#include "operators/effects.h"
#include "operators/registry.h"
#include "regions/partition.h"

namespace py = pybind11;

namespace gk {

void bindOperators(py::module_& module) {
  // A call's effect, as the text form spells it, and whether it returns an alias.
  module.def("effects_of", [](const std::string& target, const c10::FunctionSchema& schema) {
    constexpr const char* kNames[] = {"", "ordered", "barrier"};
    Call call{target};
    deriveEffects(schema, call);
    return std::pair(kNames[static_cast<int>(call.effect)], call.aliases);
  });

  py::enum_<ValueKind>(module, "ValueKind")
      .value("TENSOR", ValueKind::Tensor)
      .value("INTEGER", ValueKind::Integer)
      .value("OTHER", ValueKind::Other);

  py::class_<Outline>(module, "Outline")
      .def_readonly("tensors", &Outline::tensors)
      .def_readonly("integers", &Outline::integers)
      .def_readonly("outputs", &Outline::outputs)
      .def_readonly("name", &Outline::name)
      .def_readonly("transcription", &Outline::transcription);

  py::class_<Partition>(module, "Partition")
      .def_readonly("regions", &Partition::regions)
      .def_readonly("order", &Partition::order)
      .def_readonly("has_undeclared_writes", &Partition::hasUndeclaredWrites);

  module.def("partition", [](const std::string& text, const std::vector<ValueKind>& kinds,
                             const Options& options, bool mayNeedGradients) {
    const Graph graph = parseGraph(text);
    if (kinds.size() != graph.size()) throw py::value_error("each node needs one kind");
    return partition(graph, kinds, {.mayNeedGradients = mayNeedGradients}, options);
  });

  py::class_<OperatorLease, std::shared_ptr<OperatorLease>>(module, "OperatorLease")
      .def(py::init(&OperatorLease::acquire))
      .def_property_readonly("name", &OperatorLease::name)
      .def_property_readonly("definition", &OperatorLease::definition);
  module.def("declare_operator", &declareOperator);

  py::class_<Region::Statistics>(module, "RegionStatistics")
      .def(py::init(&Region::statistics))
      .def_readonly("compiled_programs", &Region::Statistics::compiledPrograms)
      .def_readonly("live_programs", &Region::Statistics::livePrograms)
      .def_readonly("unfused_runs", &Region::Statistics::unfusedRuns);
}

}  // namespace gk
