#include "codegen/cuda/planner.h"

#include <algorithm>
#include <map>

#include "support/text.h"

namespace gk::cuda {

constexpr size_t kCodesPerNest = 64;

// Gathers the pieces of all nests. The first piece of each shares a launch with the other first
// pieces, and so on.
class Planner::Builder {
 public:
  Builder(const Planner& planner, const PlanRequest& request)
      : planner_(planner), request_(request) {}

  void add(const LoopNest& nest, const Routines& routines, NestPlan nestPlan) {
    areas_.clear();
    if (std::ranges::count(descriptions_, nestPlan.description) == 0)
      descriptions_.push_back(nestPlan.description);
    waves_.resize(std::max(waves_.size(), nestPlan.pieces.size()));
    for (size_t wave = 0; wave < nestPlan.pieces.size(); ++wave) {
      Job job{std::move(nestPlan.pieces[wave])};
      for (const Operand& operand : job.piece.routine->operands)
        job.addresses.push_back(addressOf(operand, nest, nestPlan));
      job.code = planner_.codeOf(*job.piece.routine, schedule(job));
      if (routines.atomic && job.piece.routine->scope == Routine::Scope::EachPart)
        plan_.clearsWorkspace = true;
      waves_[wave].push_back(std::move(job));
    }
  }

  LaunchPlan finish() {
    for (std::vector<Job>& wave : waves_) {
      if (request_.generic) {
        for (Job& job : wave) append(packLaunches(planner_.name_, {std::move(job)}));
      } else {
        append(packLaunches(planner_.name_, std::move(wave)));
      }
    }
    plan_.alignments.assign(alignments_.begin(), alignments_.end());
    plan_.description = join(descriptions_, "; ", std::identity());
    return std::move(plan_);
  }

 private:
  void append(std::vector<GridLaunch> launches) {
    std::ranges::move(launches, std::back_inserter(plan_.launches));
  }

  Address addressOf(const Operand& operand, const LoopNest& nest, const NestPlan& nestPlan) {
    const int width = byteWidth(operand.dtype);
    if (operand.kind == Operand::Kind::Buffer)
      return {operand.id, 0, operand.hostScalar ? width : 0};
    constexpr int kAreaAlignment = 128;
    const auto [area, isNew] = areas_.try_emplace({operand.kind, operand.id}, plan_.workspaceBytes);
    if (isNew)
      plan_.workspaceBytes += roundUp(nestPlan.lengthOf(operand, nest) * width, kAreaAlignment);
    return {.workspaceOffset = area->second};
  }

  Schedule schedule(const Job& job) {
    const Routine& routine = *job.piece.routine;
    if (request_.generic) return genericSchedule(routine);
    std::vector<bool> aligned;
    for (const Address& address : job.addresses)
      aligned.push_back(std::ranges::count(request_.misaligned, address.buffer) == 0);
    Schedule schedule = scheduleOf(job.piece, aligned);
    for (size_t id = 0; id < routine.body.size(); ++id) {
      const Access::Vector vector = schedule.accesses[id].vector;
      if (vector == Access::Vector::None) continue;
      const Operand& operand = routine.operands[routine.body[id].buffer];
      if (operand.kind != Operand::Kind::Buffer) continue;
      const int length =
          vector == Access::Vector::Rows ? schedule.tiling.height : schedule.tiling.width;
      int& alignment = alignments_[operand.id];
      alignment = std::clamp(length * byteWidth(operand.dtype), alignment, kAccessBytes);
    }
    return schedule;
  }

  const Planner& planner_;
  const PlanRequest& request_;
  LaunchPlan plan_;
  std::vector<std::vector<Job>> waves_;
  std::vector<std::string> descriptions_;
  std::map<int, int> alignments_;
  // Where the current nest's workspace operands start.
  std::map<std::pair<Operand::Kind, int>, int64_t> areas_;
};

Planner::Planner(std::shared_ptr<const Kernel> kernel, const DeviceInfo& device,
                 const Options& options)
    : kernel_(std::move(kernel)),
      name_("gk_" + kernel_->name),
      device_(device),
      fastMath_(options.precision == Options::Precision::Fast),
      codes_(kCodesPerNest * kernel_->nests.size()) {
  for (const LoopNest& nest : kernel_->nests)
    routines_.push_back(routinesOf(*kernel_, nest, options.atomicAdd));
}

LaunchPlan Planner::plan(std::span<const Geometry> geometries, const PlanRequest& request) const {
  // Outer reductions want the larger block, so nests that hope to share a launch all take it.
  TilingContext context{device_, request.tuning, geometries.size() > 1 ? 256 : 128};
  for (const Geometry& geometry : geometries)
    context.elements += geometry.volume(0, geometry.rank());
  Builder builder(*this, request);
  for (size_t i = 0; i < geometries.size(); ++i) {
    builder.add(kernel_->nests[i], routines_[i],
                planNest(routines_[i], geometries[i], context, request.generic));
  }
  return builder.finish();
}

std::set<std::string> Planner::genericSources(bool longRows) const {
  std::set<std::string> sources;
  const auto add = [&](const Routine& routine) {
    sources.insert(kernelSource(name_, *codeOf(routine, genericSchedule(routine))));
  };
  for (const Routines& routines : routines_) {
    if (longRows) {
      std::ranges::for_each(routines.split, add);
      if (routines.online) add(*routines.online);
      continue;
    }
    add(routines.whole);
    if (routines.acrossTeams) add(*routines.acrossTeams);
  }
  return sources;
}

std::shared_ptr<const RoutineCode> Planner::codeOf(const Routine& routine,
                                                   Schedule schedule) const {
  const std::pair key(&routine, std::move(schedule));
  return codes_.findOrMake(key, [&] {
    return std::make_shared<const RoutineCode>(emitRoutine(routine, key.second, fastMath_));
  });
}

}  // namespace gk::cuda
