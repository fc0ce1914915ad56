#include "torchscript/rewrite.h"

#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>

#include "regions/partition.h"
#include "torchscript/run.h"
#include "torchscript/transcribe.h"

namespace gk::jit {
namespace {

namespace ts = torch::jit;

bool isAutocast(const ts::Value& manager) {
  const auto type = manager.type()->cast<c10::ClassType>();
  return type && type->name() && type->name()->name() == "autocast";
}

// TorchScript carries out `with torch.autocast(...)` by rewriting the ops that it finds inside.
bool entersAutocast(ts::Block* block) {
  return std::any_of(block->nodes().begin(), block->nodes().end(), [](ts::Node* node) {
    return (node->kind() == c10::prim::Enter && isAutocast(*node->input())) ||
           std::ranges::any_of(node->blocks(), entersAutocast);
  });
}

class BlockRewriter {
 public:
  BlockRewriter(ts::Block& block, ts::Value* recompute)
      : block_(block),
        graph_(*block.owningGraph()),
        recompute_(recompute),
        source_(transcribe(block)) {}

  // Returns whether the block has undeclared writes.
  bool run(const Options& options) {
    const Partition cut = partition(source_.graph, source_.kinds, {.takesMatmuls = true}, options);
    const ts::WithInsertPoint atEnd(&block_);
    const int count = static_cast<int>(source_.graph.size());
    for (const int entry : cut.order) {
      if (entry >= count) {
        emit(cut.regions[entry - count]);
        continue;
      }
      for (ts::Node* node : std::exchange(source_.statements[entry], {})) {
        node->moveBefore(block_.return_node());
      }
    }
    for (int id = count - 1; id >= 0; --id) {
      const std::vector<ts::Node*>& replaced = source_.statements[id];
      std::for_each(replaced.rbegin(), replaced.rend(), std::mem_fn(&ts::Node::destroy));
    }
    return cut.hasUndeclaredWrites;
  }

 private:
  void emit(const Outline& region) {
    // A braced list is evaluated in order, which keeps the output the same from run to run.
    const std::vector<ts::Value*> arguments{graph_.insertConstant(region.transcription),
                                            listOf(c10::OptionalType::ofTensor(), region.tensors),
                                            listOf(c10::IntType::get(), region.integers),
                                            listOf(c10::FloatType::get(), region.reals),
                                            recompute_};
    ts::Node* run =
        graph_.insertNode(graph_.create(c10::Symbol::fromQualString(kRunOperator), arguments));
    run->output()->setType(c10::ListType::ofTensors());
    run->setSourceRange(source_.values[region.outputs[0]]->node()->sourceRange());
    ts::Node* results =
        graph_.insertNode(graph_.createListUnpack(run->output(), region.outputs.size()));
    for (size_t i = 0; i < region.outputs.size(); ++i) {
      ts::Value*& value = source_.values[region.outputs[i]];
      std::exchange(value, results->output(i))->replaceAllUsesWith(results->output(i));
    }
  }

  ts::Value* listOf(const c10::TypePtr& type, const std::vector<int>& ids) {
    std::vector<ts::Value*> elements;
    for (const int id : ids) elements.push_back(source_.values[id]);
    return graph_.insertNode(graph_.createList(type, elements))->output();
  }

  ts::Block& block_;
  ts::Graph& graph_;
  ts::Value* recompute_;
  BlockTranscription source_;
};

ts::Value* constantAtStart(ts::Graph& graph, bool value) {
  const ts::WithInsertPoint atStart(graph.block()->nodes().front());
  return graph.insertConstant(value);
}

// Returns whether anything that is left in the block may write to a tensor.
bool fuseBlock(ts::Block& block, ts::Value* recompute, const Options& options) {
  bool writes = BlockRewriter(block, recompute).run(options);
  for (ts::Node* node : block.nodes()) {
    writes |= mayWriteTensors(*node);
    for (ts::Block* inner : node->blocks()) writes |= fuseBlock(*inner, recompute, options);
  }
  return writes;
}

}  // namespace

void fuseRegions(ts::Graph& graph, const Options& options) {
  if (entersAutocast(graph.block())) return;
  // Which writes remain is known only afterwards, since regions take in some in-place ops.
  ts::Value* recompute = constantAtStart(graph, true);
  recompute->node()->i_(c10::attr::value, !fuseBlock(*graph.block(), recompute, options));
}

}  // namespace gk::jit
