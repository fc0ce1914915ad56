#include "operators/gradients.h"

#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/engine.h>

#include "operators/region_graph.h"
#include "support/lru_cache.h"

namespace gk {
namespace {

using c10::IValue;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

std::shared_ptr<const RegionGraph> graphOf(const std::string& transcription) {
  constexpr size_t kMaxGraphs = 1024;
  // Never destroyed, since it holds tensors.
  static auto* graphs = new LruCache<std::string, RegionGraph>(kMaxGraphs);
  return graphs->findOrMake(transcription,
                            [&] { return std::make_shared<const RegionGraph>(transcription); });
}

bool isDefinedTensor(const IValue& value) { return value.isTensor() && value.toTensor().defined(); }

// Stands for `saved` in the second run, so that a tensor that is passed twice, or that another
// source was computed from, gets the gradient of this one use alone.
at::Tensor standIn(at::Tensor saved, bool needsGradient, bool createsGraph) {
  // A hook that unpacks it may have run in inference mode.
  if (saved.is_inference()) saved = saved.clone();
  if (!saved.requires_grad() && !needsGradient) return saved;
  if (saved.requires_grad() && createsGraph) return saved.alias();
  return saved.detach().requires_grad_(needsGradient);
}

// Compiled autograd calls backward() with the GIL held, which Python's engine refuses. The base
// engine does not mind, so long as it waits for no other thread.
variable_list differentiate(const at::Tensor& output, const variable_list& seeds,
                            const variable_list& leaves, bool createsGraph) {
  using torch::autograd::impl::gradient_edge;
  torch::autograd::edge_list edges;
  for (const at::Tensor& leaf : leaves) edges.push_back(gradient_edge(leaf));
  const c10::AutogradState before = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&] { c10::AutogradState::set_tls_state(before); });
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return torch::autograd::Engine::get_base_engine().execute(
      {gradient_edge(output)}, seeds, /*keep_graph=*/createsGraph, createsGraph,
      /*accumulate_grad=*/false, edges);
}

// Compiled autograd hashes what is saved and passes it through Python, so that is plain values: the
// transcription, and each source that is no tensor under its position.
struct RegionOutput : torch::autograd::Function<RegionOutput> {
  // The compiler's name for it.
  static constexpr bool is_traceable = true;  // NOLINT(readability-identifier-naming)

  struct Computed {
    const std::string& transcription;
    const Stack& sources;
    const at::Tensor& output;
  };

  static at::Tensor forward(AutogradContext* context, at::TensorList tensors,
                            const Computed& computed) {
    context->set_materialize_grads(false);
    context->save_for_backward(tensors.vec());
    context->saved_data["transcription"] = computed.transcription;
    for (size_t i = 0; i < computed.sources.size(); ++i) {
      const IValue& source = computed.sources[i];
      if (isDefinedTensor(source)) continue;
      // Outside a list, compiled autograd would make a float symbolic, which few ops accept.
      context->saved_data[std::to_string(i)] = source.isDouble()
                                                   ? c10::List<double>{source.toDouble()}
                                               : source.isTensor() ? IValue()
                                                                   : source;
    }
    return computed.output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& seeds) {
    variable_list tensors = context->get_saved_variables(), leaves;
    // The last argument of forward() is no tensor.
    variable_list gradients(tensors.size() + 1);
    if (!seeds[0].defined()) return gradients;
    const bool createsGraph = c10::GradMode::is_enabled();
    const at::Tensor output = recompute(*context, tensors, createsGraph);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (context->needs_input_grad(i)) leaves.push_back(tensors[i]);
    }
    if (!output.requires_grad() || leaves.empty()) return gradients;
    const variable_list found = differentiate(output, seeds, leaves, createsGraph);
    for (size_t i = 0, next = 0; i < tensors.size(); ++i) {
      if (context->needs_input_grad(i)) gradients[i] = found[next++];
    }
    return gradients;
  }

  // Replaces the tensors with their stand-ins. It runs in the modes of the forward pass, whatever
  // those of the caller of backward().
  static at::Tensor recompute(const AutogradContext& context, variable_list& tensors,
                              bool createsGraph) {
    const c10::InferenceMode recordsGradients(false);
    const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);
    const auto region = graphOf(context.saved_data.at("transcription").toStringRef());
    Stack sources;
    for (size_t i = 0, next = 0; i < region->graph().inputs().size(); ++i) {
      const auto saved = context.saved_data.find(std::to_string(i));
      if (saved != context.saved_data.end()) {
        sources.push_back(saved->second.isList() ? saved->second.toListRef()[0] : saved->second);
        continue;
      }
      tensors[next] = standIn(tensors[next], context.needs_input_grad(next), createsGraph);
      sources.emplace_back(tensors[next++]);
    }
    return region->run(sources)[0].toTensor();
  }
};

bool requiresGradient(const IValue& value) {
  return isDefinedTensor(value) && value.toTensor().requires_grad();
}

}  // namespace

void recordGradients(const std::vector<Derivation>& derivations, Stack inputs,
                     std::vector<at::Tensor>& outputs) {
  const size_t firstOutput = inputs.size();
  Stack values = std::move(inputs);
  values.resize(firstOutput + outputs.size());
  const auto valueAt = [&](size_t position) -> const IValue& {
    // The caller may write to an output before the backward pass, so a copy is saved.
    if (position >= firstOutput && values[position].isNone()) {
      values[position] = outputs[position - firstOutput].clone();
    }
    return values[position];
  };
  const auto passesGradient = [&](const Derivation::Source& source) {
    return source.getsGradient &&
           (source.value < firstOutput ? requiresGradient(values[source.value])
                                       : outputs[source.value - firstOutput].requires_grad());
  };

  for (const Derivation& derivation : derivations) {
    at::Tensor& output = outputs[derivation.output];
    if (!output.is_floating_point() && !output.is_complex()) continue;
    if (std::ranges::none_of(derivation.sources, passesGradient)) continue;
    Stack sources;
    variable_list tensors;
    for (const Derivation::Source& source : derivation.sources) {
      const IValue& value = sources.emplace_back(valueAt(source.value));
      if (!isDefinedTensor(value)) continue;
      const bool detaches = !source.getsGradient && requiresGradient(value);
      tensors.push_back(detaches ? value.toTensor().detach() : value.toTensor());
    }
    output = RegionOutput::apply(at::TensorList(tensors),
                                 RegionOutput::Computed{derivation.transcription, sources, output});
  }
}

}  // namespace gk
