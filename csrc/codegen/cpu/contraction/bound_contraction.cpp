#include "codegen/cpu/contraction/bound_contraction.h"

#include <algorithm>

#include "codegen/cpu/threads.h"
#include "codegen/cpu/values.h"
#include "support/text.h"

namespace gk::cpu {

// One thread's scratch, and the running of boxes in it.
class BoundContraction::Worker {
 public:
  Worker(const BoundContraction& bound, std::span<void* const> buffers, std::byte* workspace)
      : bound_(bound),
        product_(bound.product_),
        plan_(product_.blocking),
        scratch_(Scratch::Use::Private, bound.scratch_.bytes),
        workspace_(workspace),
        bench_{
            .buffers = {reinterpret_cast<void**>(scratch_.data()),
                        bound.dissection_->kernel.buffers.size()},
            .spareTile = bound.dissection_->spareTile,
            .packedLanes = scratch_.data() + bound.scratch_.lanes,
            .packedRows = scratch_.data() + bound.scratch_.rows,
            .walkerScratch = scratch_.data() + bound.scratch_.walker,
            .termOffsets = reinterpret_cast<int64_t*>(scratch_.data() + bound.scratch_.termOffsets),
            .outerOffsets =
                reinterpret_cast<int64_t*>(scratch_.data() + bound.scratch_.outerOffsets)},
        tiles_(reinterpret_cast<std::byte**>(bench_.buffers.data() + bench_.buffers.size()),
               product_.contractions.size()) {
    std::ranges::copy(buffers, bench_.buffers.begin());
  }

  Fault fault() const { return bench_.fault; }

  // Tasks go by part, batch, lanes and rows, so that neighbours can share their packed lanes.
  void runTask(int64_t task) {
    Window box;
    for (const Side side : {plan_.rowSide(), plan_.laneSide}) {
      const Division& division = plan_.division[side];
      box[1 + side] = division[task % division.count];
      task /= division.count;
    }
    const int64_t batch = task % product_.shape.batches, part = task / product_.shape.batches;
    box[0] = {batch, batch + 1};
    placeTiles(box, part);
    if (!bound_.bounds_.empty())
      box[2] = product_.shape.width == sizeof(float) ? neededOf<float>(box) : neededOf<double>(box);
    const Interval chains = Division{plan_.chains, 1, plan_.parts}[part];
    product_.multiply(bench_, box, plan_.termsOf(chains), tiles_, bound_.tileStrides_);
    if (!plan_.shares) runEpilogue(box);
  }

  void addUpParts() {
    const Routine add = product_.routines->find({.code = vec::Code::Accumulate,
                                                 .type = typeOf(bound_.dissection_->dtype),
                                                 .combiner = vec::Code::Add});
    for (int64_t part = 1; part < plan_.parts; ++part) {
      add({.inputs = {workspace_ + part * partBytes()},
           .memory = workspace_,
           .count = partBytes() / product_.shape.width});
    }
  }

  // `rows` counts the left side's positions in all batches.
  void concludeRows(Interval rows) {
    const auto& [left, right] = plan_.division;
    while (rows.size() > 0) {
      const int64_t batch = rows.begin / left.extent, first = rows.begin % left.extent;
      const Window window{{{batch, batch + 1},
                           {first, std::min(left.extent, first + rows.size())},
                           {0, right.extent}}};
      placeTiles(window, 0);
      runEpilogue(window);
      rows.begin += window[1].size();
    }
  }

 private:
  int64_t partBytes() const { return std::ssize(tiles_) * bound_.tileBytes_; }

  // The elements that some row of the box needs, and never none. The first tile is still free.
  template <typename T>
  Interval neededOf(const Window& box) {
    const std::span<const T> positions(reinterpret_cast<T*>(tiles_[0]), box[1].size());
    bench_.buffers[bench_.spareTile] = originOf(tiles_[0], box, {0, 1, 0}, sizeof(T));
    bench_.run(bound_.bounds_[0], box);
    const int64_t unit = bound_.boundsUnit_, length = box[2].end;
    const auto first = std::clamp<int64_t>(std::ranges::min(positions), 0, length - 1);
    bench_.run(bound_.bounds_[1], box);
    const auto end = std::max<int64_t>(std::ranges::max(positions), first + 1);
    return {first / unit * unit, std::min(roundUp(end, unit), length)};
  }

  void placeTiles(const Window& window, int64_t part) {
    std::byte* first = scratch_.data() + bound_.scratch_.tiles;
    if (plan_.shares) {
      first = workspace_ + part * partBytes();
      for (int group = 0; group < 3; ++group)
        first += window[group].begin * bound_.tileStrides_[group] * product_.shape.width;
    }
    for (size_t i = 0; i < tiles_.size(); ++i) tiles_[i] = first + i * bound_.tileBytes_;
  }

  void runEpilogue(const Window& window) {
    for (size_t i = 0; i < tiles_.size(); ++i) {
      bench_.buffers[bound_.dissection_->firstTile + i] =
          originOf(tiles_[i], window, bound_.tileStrides_, product_.shape.width);
    }
    bench_.run(*bound_.epilogue_, window);
    if (bound_.finish_) runFinish(*bound_.finish_, window);
  }

  void runFinish(const Finish& finish, const Window& rows) {
    const Blocking& plan = finish.product.blocking;
    const auto& [left, right] = plan.division;
    const Triple strides{0, finish.tileStrides[1], finish.tileStrides[2]};
    std::byte* const tile = scratch_.data() + bound_.scratch_.finalTile;
    for (int64_t row = rows[1].begin; row < rows[1].end; row += left.largest()) {
      for (int64_t share = 0; share < right.count; ++share) {
        const Window box{
            {rows[0], {row, std::min(row + left.largest(), rows[1].end)}, right[share]}};
        finish.product.multiply(bench_, box, rows[2], {&tile, 1}, strides);
        bench_.buffers[bench_.spareTile] = originOf(tile, box, strides, product_.shape.width);
        bench_.run(finish.nest, box);
      }
    }
  }

  const BoundContraction& bound_;
  const Product& product_;
  const Blocking& plan_;
  Scratch scratch_;
  std::byte* workspace_;
  Workbench bench_;
  // By contraction: the first result of the current box.
  std::span<std::byte*> tiles_;
};

int64_t BoundContraction::workspaceBytes() const {
  return blocking().shares ? blocking().parts * product_.shape.contractions * tileBytes_ : 0;
}

Fault BoundContraction::multiply(int share, std::span<Taken> taken, std::span<void* const> buffers,
                                 std::byte* workspace) const {
  const int64_t count = blocking().boxes(product_.shape.batches) * blocking().parts;
  Worker worker(*this, buffers, workspace);
  // Neighbouring tasks touch neighbouring memory. A thread that keeps to one stretch of them finds
  // in its own cache what it wrote in the kernel before.
  constexpr int64_t kRunsOfAThread = 8;
  const Division runs{count, 1, std::min(count, kRunsOfAThread * threads())};
  const Division owners{runs.count, 1, threads()};
  const auto perform = [&](int64_t run) {
    for (int64_t task = runs[run].begin; task < runs[run].end; ++task) worker.runTask(task);
  };
  perform(owners[share].begin);
  for (int turn = 0; turn < threads(); ++turn) {
    const int owner = (share + turn) % threads();
    const Interval rest{owners[owner].begin + 1, owners[owner].end};
    if (rest.size() == 0) continue;
    for (int64_t run = 0; (run = taken[owner].runs++) < rest.size();) perform(rest.begin + run);
  }
  return worker.fault();
}

Fault BoundContraction::conclude(int share, int shares, std::span<void* const> buffers,
                                 std::byte* workspace) const {
  if (!concludesOnMany()) shares = 1;
  if (!blocking().shares || share >= shares) return Fault::None;
  Worker worker(*this, buffers, workspace);
  worker.addUpParts();
  const int64_t rows = product_.shape.batches * product_.shape.sides[kLeft].extent;
  worker.concludeRows(Division{rows, 1, shares}[share]);
  return worker.fault();
}

std::string BoundContraction::describe() const {
  const ProductShape& shape = product_.shape;
  const int64_t count = shape.batches * shape.contractions;
  return str(count > 1 ? str(count, " products") : "product", " of ", shape.sides[kLeft].extent,
             'x', shape.sides[kRight].extent, " over ", shape.terms, ", ", blocking().describe(),
             finish_ ? ", then over each row" : "",
             bounds_.empty() ? "" : ", skipping hidden keys");
}

std::string BoundContraction::source() const {
  std::string text;
  for (const BoundFactor& factor : product_.factors) {
    if (factor.producer) text += "// a factor\n" + factor.producer->nest().code->source();
  }
  text += "// the epilogue\n" + epilogue_->nest().code->source();
  return finish_ ? text + "// the finish\n" + finish_->nest.nest().code->source() : text;
}

}  // namespace gk::cpu
