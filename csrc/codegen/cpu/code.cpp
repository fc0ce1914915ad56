#include "codegen/cpu/code.h"

#include "support/lru_cache.h"
#include "support/text.h"

namespace gk::cpu {
namespace {

using CodePointer = std::shared_ptr<const NestCode>;

CodePointer generate(const Kernel& kernel, const LoopNest& nest, const Pattern& pattern,
                     Target target) {
  auto code = std::make_shared<NestCode>();
  code->sweeps = lowerToSweeps(kernel, nest, pattern);
  std::vector<const vec::Program*> programs;
  for (const Sweep& sweep : code->sweeps.list) programs.push_back(&sweep.program);
  code->loops = makeLoops(programs, target);
  return code;
}

std::string describe(const Stream& stream) {
  constexpr const char* kPlaces[Stream::kPlaces] = {
      "buffer", "index", "stride of index", "row value", "partial", "kept value", "sum"};
  constexpr const char* kTransfers[] = {"", ", copied", ", copied", ", staged"};
  const bool isIndex =
      stream.place == Stream::Place::Index || stream.place == Stream::Place::ColumnStride;
  return str(kPlaces[static_cast<int>(stream.place)], ' ', isIndex ? stream.index : stream.slot,
             kTransfers[static_cast<int>(stream.transfer)],
             stream.lookahead != Stream::Lookahead::None ? ", ahead" : "");
}

}  // namespace

std::string NestCode::source() const {
  constexpr const char* kHeadings[] = {"for each row", "for each element", "for each sum"};
  std::string text;
  for (const Sweep& sweep : sweeps.list) {
    text += str(kHeadings[static_cast<int>(sweep.over)], ":\n");
    for (size_t i = 0; i < sweep.streams.size(); ++i)
      text += str("  s", i, " = ", describe(sweep.streams[i]), '\n');
    for (const Stencil& stencil : sweep.stencils)
      text += str("  stencil s", stencil.sums, ", ", stencil.taps, " taps from s", stencil.firstTap,
                  '\n');
    text += vec::toText(sweep.program);
  }
  return text;
}

std::string signatureOf(const Kernel& kernel, const LoopNest& nest) {
  std::string signature = toText(nest);
  for (const Instr& instr : nest.body) {
    if (instr.buffer >= 0) signature += nameOf(kernel.buffers[instr.buffer].dtype);
  }
  return signature;
}

CodePointer codeFor(const Kernel& kernel, const LoopNest& nest, const std::string& signature,
                    const Pattern& pattern, Target target) {
  // Never destroyed: another thread may still be running kernels when the process exits.
  static auto& cache = *new LruCache<std::string, NestCode>(kCodeCacheCapacity);
  const std::string key =
      signature + pattern.key() + static_cast<char>(target.isa) + static_cast<char>(target.jit);
  return cache.findOrMake(key, [&] { return generate(kernel, nest, pattern, target); });
}

}  // namespace gk::cpu
