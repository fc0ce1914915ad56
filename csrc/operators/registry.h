#pragma once

#include <c10/util/ArrayRef.h>

#include <functional>
#include <memory>
#include <string>

#include "operators/region.h"

// Regions as operators of PyTorch's dispatcher, in the namespace gk.
namespace gk {

// What a call of an operator stands for.
struct Invocation {
  std::shared_ptr<const Region> region;
  // Whether the inputs keep their values until the backward pass. If not, a call that needs
  // gradients runs op by op.
  bool mayRecompute;
  // Whether a dispatch mode may see the call itself, and not each op of the region.
  bool showsToModes = true;
};

// Registers an operator for good. Its list arguments, joined, are the region's inputs, and it
// returns Tensor[]. `resolve` is given all arguments of a call.
void defineOperator(const std::string& schema,
                    std::function<Invocation(c10::ArrayRef<c10::IValue>)> resolve);

// Registers a region's operator by its name alone, as a loaded graph needs. Its first call must
// bring what OperatorLease::definition() gave in the process that made it.
void declareOperator(const std::string& name);

// Keeps alive the programs of the operator for one transcription. The dispatcher cannot safely
// forget an operator, so its name and text stay, and a later call compiles it again.
class OperatorLease {
 public:
  // Equal arguments give the same operator: "gk::" + `stem` + a hash of the rest.
  static std::shared_ptr<OperatorLease> acquire(const std::string& stem,
                                                const std::string& transcription,
                                                const Options& options, bool mayRecompute);

  OperatorLease(std::string name, std::string definition, std::shared_ptr<const Region> region)
      : name_(std::move(name)), definition_(std::move(definition)), region_(std::move(region)) {}
  ~OperatorLease() { region_->forgetPrograms(); }

  // Without the namespace.
  const std::string& name() const { return name_; }
  const std::string& definition() const { return definition_; }

 private:
  std::string name_, definition_;
  std::shared_ptr<const Region> region_;
};

}  // namespace gk
