#pragma once

#include "plan/plan.h"

// The parts of makePlan, in their order.
namespace gk {

// Fills in the steps and kernels. Shape arithmetic folds into the packet of the step that it feeds,
// and a view gets a step only where a call or an output needs a tensor.
void formPackets(Plan& plan, const Options& options);

// Gives each dynamic step its infer, and each dynamic kernel its init, linked to its launch.
void convertSteps(Plan& plan);

// Orders each infer after what it needs of other steps.
void linkSteps(Plan& plan);

// Moves every infer and init as early as the links allow, and compiles their sizes.
void cutSegments(Plan& plan);

// Releases each value after its last use, and offers dying operands to kernels' results.
void planMemory(Plan& plan, const Options& options);

// The symbols that must be known before the step can launch.
std::vector<Symbol> symbolsNeededBy(const Plan& plan, const Step& step);

// For each register, the step that fills it, or -1.
std::vector<int> producersOf(const Plan& plan);

}  // namespace gk
