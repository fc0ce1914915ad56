#include "passes/library/library.h"

#include "passes/library/channels_last.h"
#include "passes/library/packing.h"
#include "passes/library/routing.h"

namespace gk {

PassManager makeLibraryStage(const Options& options, const Libraries& libraries,
                             Preparation& preparation) {
  const bool on = options.optLevel >= 2;
  const auto layOut = [=](Graph& graph) {
    return convolveChannelsLast(graph, options, libraries.strengths);
  };
  const auto route = [=](Graph& graph) { return routeToLibraries(graph, options, libraries); };
  const auto pack = [=](Graph& graph) { return packFrozenWeights(graph, options, libraries); };
  const auto hoist = [&preparation](Graph& graph) {
    return hoistFrozenOperands(graph, preparation);
  };
  const auto narrow = [&preparation](Graph& graph) {
    return narrowIntegers(graph, preparation.assumptions);
  };
  return {"library",
          {{"narrow_integers", narrow, on},
           {"fold_batch_norm", foldBatchNorms, on},
           {"channels_last", layOut, on},
           {"route", route, on},
           {"pack", pack, on},
           {"hoist", hoist, on}}};
}

}  // namespace gk
