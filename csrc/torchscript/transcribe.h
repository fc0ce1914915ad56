#pragma once

#include <vector>

#include "regions/roles.h"

namespace torch::jit {
struct Block;
struct Node;
struct Value;
}  // namespace torch::jit

namespace gk::jit {

// One TorchScript block as calls and items, without the insides of the blocks nested in it.
struct BlockTranscription {
  Graph graph;
  // These three go by node id.
  std::vector<ValueKind> kinds;
  // Null for a call with several results.
  std::vector<torch::jit::Value*> values;
  // The nodes that a call stands for: its list arguments, itself, and the unpacking of its result.
  std::vector<std::vector<torch::jit::Node*>> statements;
};

// Gives each call its own copy of the lists that it only reads, and changes nothing else.
BlockTranscription transcribe(torch::jit::Block& block);

// Whether it may change the elements of a tensor that it does not make.
bool mayWriteTensors(const torch::jit::Node& node);

}  // namespace gk::jit
