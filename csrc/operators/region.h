#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "operators/region_graph.h"
#include "options/options.h"
#include "regions/derivations.h"
#include "support/lru_cache.h"

namespace gk {

struct Signature;

// An ATen transcription without types, which compiles itself for the inputs that it meets. The
// first program of each form has constant sizes; sizes that then change become symbols. Any number
// of threads may use one at once.
class Region {
 public:
  // The programs that it keeps.
  static constexpr size_t kMaxPrograms = 64;

  // Takes the saved format, and throws c10::ValueError if it cannot be read.
  Region(std::string_view transcription, Options options);
  ~Region();

  // Runs fused, out of autograd's sight. The outputs share memory with nothing.
  Stack run(const Stack& inputs) const;

  const RegionGraph& graph() const { return graph_; }
  const std::optional<std::vector<Derivation>>& derivations() const { return derivations_; }

  void forgetPrograms() const;

  // Of all regions in the process.
  struct Statistics {
    int64_t compiledPrograms, livePrograms, unfusedRuns;
  };
  static Statistics statistics();

 private:
  class Variant;

  std::optional<Stack> tryFused(const Stack& inputs) const;
  std::shared_ptr<const Variant> find(const Signature& signature) const;
  std::shared_ptr<const Variant> specialize(const Signature& signature, const Stack& inputs) const;

  const RegionGraph graph_;
  const Options options_;
  const std::optional<std::vector<Derivation>> derivations_;

  // By the form and extents of the call that each was compiled for.
  mutable LruCache<std::vector<int64_t>, Variant> variants_{kMaxPrograms};
  mutable std::atomic<size_t> missesWhileFull_ = 0;
};

}  // namespace gk
