#include "loops/kernel.h"

#include <algorithm>

#include "ir/text.h"
#include "support/text.h"

namespace gk {
namespace {

using Kind = Instr::Kind;

bool touches(const LoopNest& nest, int buffer) {
  return std::ranges::count(nest.body, buffer, &Instr::buffer) > 0;
}

std::string textOf(const Instr& instr) {
  constexpr std::array kKindNames{"constant", "index",    "below_zero",   "load",  "",          "",
                                  "",         "contract", "contract_row", "store", "store_sum", ""};
  std::string text = kKindNames[static_cast<size_t>(instr.kind)];
  if (text.empty()) text = defOf(instr.op).name;
  if (instr.kind == Kind::Constant) text += " " + toText(instr.value);
  if (instr.buffer >= 0) text += " b" + std::to_string(instr.buffer);
  if (instr.index >= 0) text += " i" + std::to_string(instr.index);
  for (size_t i = 0; i < instr.operands.size(); ++i) {
    if (instr.operands[i] == kNoValue) continue;
    text +=
        (instr.kind == Kind::Load && i == 1 ? " if v" : " v") + std::to_string(instr.operands[i]);
  }
  if (instr.fault != Fault::None)
    (text += " else ") += kFaultNames[static_cast<size_t>(instr.fault)];
  return text;
}

}  // namespace

int LoopNest::maxDepth() const {
  return body.empty() ? 0 : std::ranges::max(body, {}, &Instr::depth).depth;
}

bool LoopNest::has(Kind kind) const { return std::ranges::count(body, kind, &Instr::kind) > 0; }

bool canOverwrite(const LoopNest& nest, int read, int written) {
  const auto store = std::ranges::find_if(nest.body, [&](const Instr& instr) {
    return instr.buffer == written && instr.kind != Kind::Load;
  });
  if (store == nest.body.end() || store->kind != Kind::Store) return false;
  // Threads that share a row each load its values, so none of them may see the store.
  std::vector<bool> dependsOnRead;
  for (const Instr& instr : nest.body) {
    const bool reads = instr.kind == Kind::Load && instr.buffer == read;
    if (reads && (instr.index != store->index || instr.operands[0] != kNoValue)) return false;
    dependsOnRead.push_back(reads || std::ranges::any_of(instr.operands, [&](ValueId operand) {
                              return operand != kNoValue && dependsOnRead[operand];
                            }));
    const bool runsPerElement = instr.perElement || instr.kind == Kind::Reduce;
    if (dependsOnRead.back() && runsPerElement && !store->perElement) return false;
  }
  return true;
}

bool canOverwrite(const Kernel& kernel, int read, int written) {
  const auto isInvolved = [&](const LoopNest& nest) {
    return touches(nest, read) || touches(nest, written);
  };
  const Buffer& source = kernel.buffers[read];
  return !source.written && !source.hostScalar &&
         byteWidth(source.dtype) == byteWidth(kernel.buffers[written].dtype) &&
         std::ranges::count_if(kernel.nests, isInvolved) == 1 &&
         canOverwrite(*std::ranges::find_if(kernel.nests, isInvolved), read, written);
}

std::string toText(const LoopNest& nest) {
  std::string text;
  for (size_t value = 0; value < nest.body.size(); ++value) {
    const Instr& instr = nest.body[value];
    ((text += "v" + std::to_string(value) + ": ") += nameOf(instr.dtype)) += " = " + textOf(instr);
    text += instr.perElement ? " (element)\n" : "\n";
  }
  return text;
}

std::string toText(const Kernel& kernel) {
  std::string text = "buffers " +
                     join(kernel.buffers, ", ",
                          [](const Buffer& buffer) {
                            return str(buffer.written ? "out " : "",
                                       buffer.hostScalar ? "host " : "", buffer.dtype);
                          }) +
                     "\n";
  for (const LoopNest& nest : kernel.nests) {
    const auto& [extents, keptRank, indices, terms] = nest.geometry;
    text += str("rows [", join(std::span(extents).first(keptRank)), "] elements [",
                join(std::span(extents).subspan(keptRank)), "]",
                terms.empty() ? "" : str(" terms [", join(terms), "]"), "\n");
    for (size_t i = 0; i < indices.size(); ++i) {
      text += str("i", i, " = {", join(indices[i].strides), "; ", indices[i].offset, "}\n");
    }
    text += toText(nest);
  }
  return text;
}

}  // namespace gk
