#include "codegen/cuda/schedule.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace gk::cuda {
namespace {

using Kind = Instr::Kind;
using Factor = Schedule::Factor;

std::vector<bool> usedIndices(const Routine& routine) {
  std::vector<bool> used(kExtraIndices);
  used[kFirstChunk] = used[kPhase] = true;
  for (const Instr& instr : routine.body) {
    if (instr.index >= std::ssize(used)) used.resize(instr.index + 1);
    if (instr.index >= 0) used[instr.index] = true;
  }
  return used;
}

// Works out which values are the same throughout a tile, and which accesses can be vectors.
class AccessAnalysis {
 public:
  AccessAnalysis(const Piece& piece, const std::vector<bool>& aligned)
      : piece_(piece), geometry_(piece.geometry), tiling_(piece.tiling), aligned_(aligned) {}

  std::vector<Access> run() {
    const std::vector<Instr>& body = piece_.routine->body;
    const bool draws = std::ranges::count(body, Op::Uniform, &Instr::op) > 0;
    for (const Instr& instr : body) {
      multiples_.push_back(multipleOf(instr));
      accesses_.push_back(accessOf(instr));
      accesses_.back().countsPairs = draws && countsPairs(instr);
    }
    return std::move(accesses_);
  }

 private:
  int rowAxis() const { return geometry_.keptRank - 1; }
  int elementAxis() const { return geometry_.rank() - 1; }

  // Whether index + sign * phase leaves `remainder` wherever a vector along `axis` starts.
  bool startsAt(const Index& index, int axis, int width, int sign, int remainder) const {
    const Index& phase = geometry_.indices[kPhase];
    for (int other = 0; other < geometry_.rank(); ++other) {
      if (other != axis && (index.strides[other] + sign * phase.strides[other]) % width != 0)
        return false;
    }
    return (index.offset + sign * phase.offset - remainder) % width == 0;
  }

  bool variesAlong(const Instr& instr, int axis, int width) const {
    if (width == 1 || instr.index < 0) return false;
    const Index& index = geometry_.indices[instr.index];
    const int64_t stride = index.strides[axis];
    // An edge that falls between vectors splits none of them.
    if (instr.kind == Kind::BelowZero && std::abs(stride) == 1) {
      return !(stride == 1 ? startsAt(index, axis, width, -1, 0)
                           : startsAt(index, axis, width, 1, -1));
    }
    return stride != 0;
  }

  bool isVectorAlong(const Instr& instr, int axis, int width) const {
    if (width == 1) return false;
    const Index& index = geometry_.indices[instr.index];
    const ValueId shift = instr.offset();
    return index.strides[axis] == 1 && startsAt(index, axis, width, -1, 0) &&
           (shift == kNoValue || multiples_[shift] % width == 0);
  }

  bool countsPairs(const Instr& instr) const {
    return instr.kind == Kind::Index && instr.perElement && tiling_.width > 1 &&
           isVectorAlong(instr, elementAxis(), 2);
  }

  Access accessOf(const Instr& instr) const {
    const int width = instr.perElement ? tiling_.width : 1;
    if (instr.kind == Kind::Reduce) return {.acrossRows = tiling_.height > 1};
    Access access{variesAlong(instr, rowAxis(), tiling_.height),
                  variesAlong(instr, elementAxis(), width)};
    Access operands;
    for (ValueId operand : instr.operands) {
      if (operand == kNoValue) continue;
      operands.acrossRows = operands.acrossRows || accesses_[operand].acrossRows;
      operands.acrossElements = operands.acrossElements || accesses_[operand].acrossElements;
    }
    access.acrossRows = access.acrossRows || operands.acrossRows;
    access.acrossElements = access.acrossElements || operands.acrossElements;

    const bool plain = instr.kind == Kind::Store ||
                       (instr.kind == Kind::Load && !operands.varies()) ||
                       (instr.op == Op::Scatter && !accesses_[instr.offset()].varies());
    if (!plain || !aligned_[instr.buffer]) return access;
    const Operand& operand = piece_.routine->operands[instr.buffer];
    if (operand.atomic || operand.hostScalar) return access;
    if (isVectorAlong(instr, elementAxis(), width)) {
      access.vector = Access::Vector::Elements;
    } else if (isVectorAlong(instr, rowAxis(), tiling_.height)) {
      access.vector = Access::Vector::Rows;
    }
    return access;
  }

  // The greatest width that surely divides an integer.
  int64_t multipleOf(const Instr& instr) const {
    if (instr.dtype != DType::I64) return 1;
    const auto divisor = [](int64_t a, int64_t b) { return std::gcd(a, b % kMaxWidth); };
    if (instr.kind == Kind::Constant) return divisor(kMaxWidth, std::get<int64_t>(instr.value));
    if (instr.kind == Kind::Index) {
      const Index& index = geometry_.indices[instr.index];
      return std::accumulate(index.strides.begin(), index.strides.end(),
                             divisor(kMaxWidth, index.offset), divisor);
    }
    if (instr.kind != Kind::Compute) return 1;
    const auto of = [&](int operand) { return multiples_[instr.operands[operand]]; };
    if (instr.op == Op::Mul) return divisor(kMaxWidth, of(0) * of(1));
    if (instr.op == Op::Add || instr.op == Op::Sub) return std::gcd(of(0), of(1));
    return instr.op == Op::Where ? std::gcd(of(1), of(2)) : 1;
  }

  const Piece& piece_;
  const Geometry& geometry_;
  const Tiling& tiling_;
  const std::vector<bool>& aligned_;
  std::vector<int64_t> multiples_;
  std::vector<Access> accesses_;
};

Schedule::IndexForm formOf(const Index& index, const Geometry& geometry) {
  Schedule::IndexForm form{index.offset == 0 ? Factor::Zero : Factor::Any};
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    // Elsewhere a stride of one is an accident of the sizes, and not worth a binary of its own.
    const bool innermost = axis == geometry.rank() - 1 || axis == geometry.keptRank - 1;
    const int64_t stride = index.strides[axis];
    form.strides.push_back(stride == 0                ? Factor::Zero
                           : stride == 1 && innermost ? Factor::One
                                                      : Factor::Any);
  }
  return form;
}

bool needsWideIndices(const Piece& piece, const std::vector<bool>& used) {
  // Counters overshoot by up to a batch of a block, or a grid of teams.
  constexpr int64_t kLimit = (int64_t{1} << 31) - (1 << 24);
  const Geometry& geometry = piece.geometry;
  int64_t greatest = std::max(geometry.rows(), geometry.rowLength() + piece.chunksPerPart);
  if (piece.sharingBlocks > 0) {
    greatest = std::max(greatest,
                        piece.sharingBlocks * piece.tiling.teamsPerBlock() * geometry.rowLength());
  }
  for (int number = 0; number < std::ssize(used); ++number) {
    if (!used[number]) continue;
    const Range range = rangeOf(geometry.indices[number], geometry);
    greatest = std::max({greatest, -range.min, range.max, range.max - range.min});
  }
  return greatest > kLimit;
}

}  // namespace

Range rangeOf(const Index& index, const Geometry& geometry) {
  Range range{index.offset, index.offset};
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    const int64_t reach = index.strides[axis] * std::max<int64_t>(geometry.extents[axis] - 1, 0);
    (reach < 0 ? range.min : range.max) += reach;
  }
  return range;
}

Schedule scheduleOf(const Piece& piece, const std::vector<bool>& aligned) {
  const Geometry& geometry = piece.geometry;
  const std::vector<bool> used = usedIndices(*piece.routine);
  Schedule schedule{.wide = needsWideIndices(piece, used),
                    .tiling = piece.tiling,
                    .keptRank = geometry.keptRank,
                    .rank = geometry.rank(),
                    .accesses = AccessAnalysis(piece, aligned).run(),
                    .cached = piece.cached};
  for (int number = 0; number < std::ssize(used); ++number) {
    schedule.indices.push_back(used[number] ? formOf(geometry.indices[number], geometry)
                                            : Schedule::IndexForm());
  }
  return schedule;
}

Schedule genericSchedule(const Routine& routine) {
  const int rank = routine.keptRank + routine.reducedRank;
  const bool peeled = routine.scope != Routine::Scope::Pointwise && !routine.has(Kind::Scan) &&
                      !routine.has(Kind::StoreSum);
  const Schedule::IndexForm anything{Factor::Any, std::vector(rank, Factor::Any)};
  return {.generic = true,
          .wide = true,
          .tiling = {.threads = kMaxThreads,
                     .looped = true,
                     .peeled = peeled,
                     .holding = Holding::Nowhere},
          .keptRank = routine.keptRank,
          .rank = rank,
          .indices = std::vector(usedIndices(routine).size(), anything),
          .accesses = std::vector<Access>(routine.body.size()),
          .cached = std::vector<bool>(routine.body.size())};
}

}  // namespace gk::cuda
