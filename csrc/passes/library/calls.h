#pragma once

#include <initializer_list>
#include <string>
#include <variant>
#include <vector>

#include "ir/builder.h"
#include "passes/expand/expand.h"

// Reading and writing the calls of an ATen transcription.
namespace gk::library {

inline constexpr int64_t kContiguousFormat = 0, kChannelsLastFormat = 2;

// An argument to write: a node (null for none), a literal, a size, or a list of sizes.
using Given = std::variant<Node*, Argument, Size, Sizes>;
inline const Given kNone = nullptr;

// Without a type, the result's is left for its expander to infer.
Node* emit(Builder& builder, std::string target, std::initializer_list<Given> arguments,
           Type type = {});
// A call that does the work of the builder's origin in a library kernel.
Node* emitLibraryCall(Builder& builder, std::string target, std::initializer_list<Given> arguments,
                      Type type, std::string reason);
// `x` laid out as `type` says. The copy disappears if only kernels read it.
Node* emitCopy(Builder& builder, Node* x, Type type);

bool isCallOf(const Node& node, std::string_view target);
// Null where the argument is no node.
Node* operandAt(const Node& call, size_t position);
// Nothing unless the argument is a list of `count` literal integers, or of one that stands for all.
std::optional<Sizes> integersAt(const Node& call, size_t position, size_t count);
bool argumentIs(const Node& call, size_t position, const Argument& expected);

bool isStatic(const Type& type);
// The strides of dimensions of size 1 do not matter.
bool hasStrides(const Type& type, const Sizes& strides);
Type channelsLast(Type type);
Type contiguous(const Type& type);

// A plain, typed, two-dimensional aten.convolution that the user has not asked to keep.
bool isImageConvolution(const Node& node);

// Whether gk's own kernels are to run a typed matmul or convolution.
bool isOwnWork(const Node& node, const Options& options, const LibraryStrengths& libraries);

}  // namespace gk::library
