#pragma once

#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "fusion/fuse.h"
#include "ir/text.h"
#include "loops/lower.h"
#include "passes/pipeline.h"
#include "support/error.h"
#include "symbolic/host_program.h"

// Graphs that between them take every CUDA schedule.
namespace gk::testing {

using SizeValues = std::map<std::string, int64_t>;

// A kernel at some sizes.
struct Problem {
  std::shared_ptr<const Kernel> kernel;
  std::vector<Geometry> geometries;
  // By buffer, in elements.
  std::vector<int64_t> lengths;
};

inline int64_t valueOf(const Size& size, const SizeValues& values) {
  HostProgram program;
  const auto result = program.compile(size);
  for (const auto& [name, value] : values) program.slotOf({name});
  std::vector<int64_t> slots = program.initialSlots();
  for (const auto& [name, value] : values) slots[program.slotOf({name})] = value;
  program.run(slots);
  return slots[result];
}

inline Problem problemOf(const Node& fused, const SizeValues& values) {
  const auto number = [&](const Size& size) { return valueOf(size, values); };
  Problem problem{std::make_shared<Kernel>(lowerToKernel(fused))};
  for (const LoopNest& nest : problem.kernel->nests) {
    problem.geometries.push_back(normalize(*problem.kernel, nest, nest.geometry.map(number)));
  }
  for (const auto* tensors : {&fused.inputs, &fused.body->outputs}) {
    for (const Node* tensor : *tensors) {
      Size length = 1;
      for (int d = 0; d < tensor->rank(); ++d)
        length = length + (tensor->shape()[d] - 1) * tensor->type.layout->strides[d];
      problem.lengths.push_back(number(tensor->type.numel()) == 0 ? 0 : number(length));
    }
  }
  return problem;
}

// The kernels of a transcription whose symbols take `values`.
inline std::vector<Problem> problemsOf(const std::string& text, const SizeValues& values) {
  std::string symbols;
  for (const auto& [name, value] : values)
    symbols += str("symbol ", name, value >= 2 ? " min=2" : "", " hint=4096\n");
  Graph graph = parseGraph(symbols + text);
  makeOptimizer({}).run(graph);
  fuse(graph, {});
  for (const Node* call : graph.nodesOf(Op::Call))
    throw Unsupported(call->call->target, ": ", call->call->reason);
  std::vector<Problem> problems;
  for (const Node* fused : graph.nodesOf(Op::Fused)) problems.push_back(problemOf(*fused, values));
  return problems;
}

inline constexpr auto kBiasGelu = R"(graph(%x: bf16[n, m], %b: bf16[m]) {
  %s = aten.add.Tensor(%x, %b, 1)
  %y = aten.gelu.default(%s, "tanh")
  return %y })";

inline constexpr auto kAdam = R"(graph(%p: f32[n], %g: f32[n], %v: f32[n]) {
  %decayed = aten.mul.Tensor(%v, 0.9)
  %next = aten.addcmul.default(%decayed, %g, %g, 0.1)
  %size = aten.abs.default(%next)
  %root = aten.sqrt.default(%size)
  %q = aten.addcdiv.default(%p, %g, %root, -0.001)
  %a = aten.copy_.default(%v, %next, false) barrier
  %b = aten.copy_.default(%p, %q, false) barrier
  return %g })";

inline constexpr auto kRope =
    R"(graph(%q: f16[n, m, 128], %cos: f16[n, 1, 128], %sin: f16[n, 1, 128]) {
  %low = aten.slice.Tensor(%q, 2, 0, 64, 1) aliases
  %high = aten.slice.Tensor(%q, 2, 64, 128, 1) aliases
  %minus = aten.neg.default(%high)
  %turned = aten.cat.default([%minus, %low], 2)
  %a = aten.mul.Tensor(%q, %cos)
  %b = aten.mul.Tensor(%turned, %sin)
  %y = aten.add.Tensor(%a, %b, 1)
  return %y })";

inline constexpr auto kFlipPad = R"(graph(%x: i16[n, m], %mask: bool[n, m], %k: u8[m]) {
  %flipped = aten.flip.default(%x, [1])
  %chosen = aten.where.self(%mask, %flipped, %k)
  %y = aten.constant_pad_nd.default(%chosen, [8, 3, 1, 0], 7)
  return %y })";

inline constexpr auto kEmbeddingNorm = R"(graph(%table: bf16[4, m], %ids: i64[n], %w: bf16[m]) {
  %rows = aten.embedding.default(%table, %ids, -1, false, false)
  %m = aten.sym_size.int(%w, 0)
  %y = aten.rms_norm.default(%rows, [%m], %w, 1e-06)
  return %y })";

inline constexpr auto kTransposeAdd = R"(graph(%a: bf16[n, m], %b: bf16[m, n]) {
  %t = aten.t.default(%b) aliases
  %s = aten.add.Tensor(%a, %t, 1)
  %y = aten.relu.default(%s)
  return %y })";

inline constexpr auto kAddLayerNorm =
    R"(graph(%x: bf16[n, m], %r: bf16[n, m], %w: bf16[m], %b: bf16[m]) {
  %s = aten.add.Tensor(%x, %r, 1)
  %m = aten.sym_size.int(%w, 0)
  %t = aten.native_layer_norm.default(%s, [%m], %w, %b, 1e-05)
  %y = item(%t) dims=[0]
  %mean = item(%t) dims=[1]
  %rstd = item(%t) dims=[2]
  return %s, %y, %mean, %rstd })";

inline constexpr auto kLayerNormBackward =
    R"(graph(%g: bf16[n, m], %x: bf16[n, m], %mean: f32[n, 1], %rstd: f32[n, 1], %w: bf16[m], %b: bf16[m]) {
  %m = aten.sym_size.int(%w, 0)
  %t = aten.native_layer_norm_backward.default(%g, %x, [%m], %mean, %rstd, %w, %b, [true, true, true])
  %dx = item(%t) dims=[0]
  %dw = item(%t) dims=[1]
  %db = item(%t) dims=[2]
  return %dx, %dw, %db })";

inline constexpr auto kSoftmax = R"(graph(%x: bf16[n, m]) {
  %s = aten.mul.Tensor(%x, 0.5)
  %y = aten._softmax.default(%s, -1, false)
  return %y })";

inline constexpr auto kMaskedSoftmax = R"(graph(%x: bf16[4, n, m], %mask: bool[4, 1, m]) {
  %s = aten.mul.Tensor(%x, 0.125)
  %masked = aten.masked_fill.Scalar(%s, %mask, -inf)
  %y = aten._softmax.default(%masked, -1, false)
  return %y })";

inline constexpr auto kColumnSoftmax = R"(graph(%x: f32[n, m]) {
  %y = aten._log_softmax.default(%x, 0, false)
  return %y })";

inline constexpr auto kLogSumExp = R"(graph(%x: f32[n, m]) {
  %y = aten.logsumexp.default(%x, [1], false)
  return %y })";

inline constexpr auto kScatters =
    R"(graph(%x: i32[4, m], %y: f32[4, m], %ids: i64[n], %a: i32[n, m], %b: f32[n, m]) {
  %sums = aten.index_add.default(%x, 0, %ids, %a, 2)
  %peaks = aten.index_reduce.default(%y, 0, %ids, %b, "amax", true)
  return %sums, %peaks })";

inline constexpr auto kNormalizeInPlace = R"(graph(%x: f32[n, m], %total: f32[n, 1]) {
  %sum = aten.sum.dim_IntList(%x, [1], true, none)
  %y = aten.sub.Tensor(%x, %sum, 1)
  %next = aten.add.Tensor(%total, %sum, 1)
  %a = aten.copy_.default(%x, %y, false) barrier
  %b = aten.copy_.default(%total, %next, false) barrier
  return %sum })";

inline constexpr auto kColumnMoments = R"(graph(%x: bf16[n, m]) {
  %f = aten.to.dtype(%x, 6, false, false, none)
  %mean = aten.mean.dim(%f, [0], false, none)
  %squares = aten.mul.Tensor(%f, %f)
  %power = aten.mean.dim(%squares, [0], false, none)
  return %mean, %power })";

inline constexpr auto kTotal = R"(graph(%x: f64[n, m]) {
  %y = aten.sum.default(%x, none)
  return %y })";

inline constexpr auto kArgmaxAny = R"(graph(%x: i8[n, m], %flags: bool[n, m]) {
  %where = aten.argmax.default(%x, 1, false)
  %any = aten.any.dim(%flags, 1, false)
  return %where, %any })";

inline constexpr auto kCumsum = R"(graph(%x: i32[n, m]) {
  %once = aten.cumsum.default(%x, 1, none)
  %twice = aten.cumsum.default(%once, 1, none)
  return %twice })";

inline constexpr auto kColumnCumsum = R"(graph(%x: f32[n, m]) {
  %y = aten.cumsum.default(%x, 0, none)
  return %y })";

inline std::string groupNorm(const char* strides) {
  return str("graph(%x: bf16[n, 20, m]", strides, R"(, %w: bf16[20], %b: bf16[20]) {
    %normal = aten.group_norm.default(%x, 2, %w, %b, 1e-05, true)
    %y = aten.silu.default(%normal)
    return %y })");
}

inline std::string batchNorm(const char* strides) {
  return str("graph(%x: f16[n, 16, m]", strides,
             R"(, %w: f32[16], %b: f32[16], %mean: f32[16], %var: f32[16]) {
    %t = aten._native_batch_norm_legit_functional.default(%x, %w, %b, %mean, %var, true, 0.1, 1e-05)
    %y = item(%t) dims=[0]
    %newMean = item(%t) dims=[3]
    %newVar = item(%t) dims=[4]
    %a = aten.copy_.default(%mean, %newMean, false) barrier
    %c = aten.copy_.default(%var, %newVar, false) barrier
    return %y })");
}

// `count` small independent results, one of them a reduction.
inline std::string manyTensors(int count) {
  std::string inputs = "%x: f32[n, m]",
              body = "%total = aten.sum.dim_IntList(%x, [1], false, none)\n", outputs = "%total";
  for (int i = 0; i < count; ++i) {
    inputs += str(", %x", i, ": f32[", 8 * i + 64, "]");
    body += str("%y", i, " = aten.", i % 3 == 0 ? "exp" : "neg", ".default(%x", i, ")\n");
    outputs += str(", %y", i);
  }
  return str("graph(", inputs, ") {\n", body, "return ", outputs, " }");
}

// One nest for each compute type, with every pointwise op of that type and every cast from it.
inline Problem everyOp() {
  constexpr int64_t kLength = 64;
  Kernel kernel{"every_op"};
  const std::vector<std::pair<DType, Domain>> types{{DType::Bool, kBools},
                                                    {DType::I32, kIntegers},
                                                    {DType::I64, kIntegers},
                                                    {DType::F32, kFloats},
                                                    {DType::F64, kFloats}};
  for (const auto& [dtype, domain] : types) {
    std::vector<Instr>& body =
        kernel.nests.emplace_back(LoopNest{{}, {{kLength}, 1, {{0, {1}}}}}).body;
    const auto access = [&](Instr::Kind kind, DType type, ValueId value) {
      body.push_back({kind,
                      type,
                      Op::Copy,
                      {value, kNoValue, kNoValue},
                      static_cast<int>(kernel.buffers.size()),
                      0});
      kernel.buffers.push_back({type, kind == Instr::Kind::Store});
    };
    const auto compute = [&](Op op, DType type, int arity) {
      body.push_back({Instr::Kind::Compute,
                      type,
                      op,
                      {0, arity > 1 ? 1 : kNoValue, arity > 2 ? 2 : kNoValue}});
      access(Instr::Kind::Store, type, static_cast<ValueId>(body.size()) - 1);
    };
    for (int operand = 0; operand < 3; ++operand) access(Instr::Kind::Load, dtype, kNoValue);
    for (const Op op : allOps()) {
      const OpDef& def = defOf(op);
      const bool fits = op == Op::Where ? dtype == DType::Bool : (def.domain & domain) != 0;
      // Each device has its own random numbers.
      if (def.cuda.empty() || !fits || op == Op::Uniform) continue;
      compute(op, def.predicate ? DType::Bool : dtype, def.arity);
    }
    for (auto to = DType::Bool; to != DType::Other; to = DType(static_cast<int>(to) + 1))
      compute(Op::Cast, to, 1);
  }
  const std::vector<int64_t> lengths(kernel.buffers.size(), kLength);
  return {std::make_shared<Kernel>(kernel),
          std::vector(types.size(), Geometry{{kLength}, 1, {{0, {1}}}}), lengths};
}

struct Scenario {
  std::string name;
  std::string graph;
  int64_t n, m;
  // On a GPU with this many multiprocessors, some kernel's schedule matches the expression.
  int multiprocessors;
  std::string schedule;

  friend void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }
  std::vector<Problem> problems() const { return problemsOf(graph, {{"n", n}, {"m", m}}); }
};

inline std::vector<Scenario> scenarios() {
  return {
      {"Vectors", kBiasGelu, 70, 520, 1, "^pointwise: .* 4 tiles of 1x8"},
      {"OddRows", kBiasGelu, 5, 197, 1, "^pointwise, peeled"},
      {"LongOddRows", kBiasGelu, 2, 17001, 1, "^pointwise, peeled: .* 128 to a row"},
      {"Tiny", kBiasGelu, 3, 7, 132, "^pointwise: .* 1x1"},
      {"InPlace", kAdam, 20003, 2, 1, "^pointwise, peeled: .* 1x4"},
      {"Concat", kRope, 9, 40, 1, "^pointwise: .* 1x8"},
      {"FlipAndPad", kFlipPad, 30, 45, 1, "^pointwise"},
      {"Transpose", kTransposeAdd, 136, 72, 1, "^transpose: .* 8x8"},
      {"OddTranspose", kTransposeAdd, 37, 67, 1, "^transpose: .* 1x1"},
      {"Gather", kEmbeddingNorm, 21, 512, 1, "^rows in registers: .* 1x8"},
      {"WarpRows", kAddLayerNorm, 13, 768, 1, "^rows in registers: .* 32 to a row, 3 tiles"},
      {"BlockRows", kAddLayerNorm, 3, 2048, 132, "^rows in registers: .* 256 to a row, 1 tiles"},
      {"ShortRows", kSoftmax, 500, 24, 1, "^rows in registers: .* 4 to a row, 1 tiles"},
      {"ShortestRows", kSoftmax, 1100, 8, 1, "^rows in registers: .* 1 to a row"},
      {"MaskedRows", kMaskedSoftmax, 5, 512, 1, "^rows in registers: .* 1x8"},
      {"PeeledRows", kSoftmax, 50, 197, 1, "^rows in registers, peeled"},
      {"SharedRows", kSoftmax, 3, 50257, 1, "^rows in shared memory, peeled, online"},
      {"OnlineRows", kLogSumExp, 3, 30000, 1, "^looped rows, online"},
      {"SplitOnlineRows", kSoftmax, 2, 70001, 132, "parts, peeled, online"},
      {"OnlineColumns", kColumnSoftmax, 300, 72, 1, "^interleaved looped rows, online"},
      {"Scatters", kScatters, 70, 40, 1, "^pointwise, scattered"},
      {"LoopedRows", kNormalizeInPlace, 2, 60000, 1, "^looped rows:"},
      {"SplitRows", kNormalizeInPlace, 2, 80001, 132, "^looped rows in .* parts, peeled"},
      {"SplitTotal", kTotal, 300, 100, 132, "^looped rows in .* parts"},
      {"IntegerRows", kArgmaxAny, 9, 100, 1, "^rows in registers"},
      {"ColumnSums", kLayerNormBackward, 70, 1024, 1, "^rows in registers, column sums"},
      {"ShortColumnSums", kLayerNormBackward, 300, 20, 1, "^rows in registers, column sums"},
      {"LongColumnSums", kLayerNormBackward, 5, 13000, 1, "^rows in shared memory, column sums"},
      {"SplitColumnSums", kLayerNormBackward, 2, 70000, 132, "parts, column sums"},
      {"Columns", kColumnMoments, 200, 520, 1, "^interleaved looped rows: .* 8x1"},
      {"SplitColumns", kColumnMoments, 1200, 256, 132, "^interleaved looped rows in .* parts"},
      {"ColumnsInRegisters", kColumnSoftmax, 21, 260, 1, "^interleaved rows in registers: .* 4x1"},
      {"GroupNorm", groupNorm(""), 2, 256, 1, "^rows in registers"},
      {"GroupNormChannelsLast", groupNorm("{20*m, 1, 20}"), 3, 900, 1, "^interleaved .* 1x2"},
      {"BatchNorm", batchNorm(""), 4, 72, 1, "^rows in registers"},
      {"BatchNormChannelsLast", batchNorm("{16*m, 1, 16}"), 9, 1500, 132,
       "^interleaved looped rows in .* parts"},
      {"Scan", kCumsum, 11, 100, 1, "^rows in registers"},
      {"LongScan", kCumsum, 2, 5000, 1, "^looped rows:"},
      {"SplitScan", kCumsum, 1, 32000, 132, "^looped rows in .* parts"},
      {"ColumnScan", kColumnCumsum, 150, 70, 1, "^interleaved looped rows"},
      {"ManyNests", manyTensors(9), 5, 300, 132, "pointwise"},
      {"NoRows", kColumnMoments, 9, 0, 132, "^empty"},
      {"EmptyRows", kColumnMoments, 0, 9, 132, "rows"},
  };
}

}  // namespace gk::testing
