#pragma once

#include <string_view>

#include "manifest/calling_convention.h"

// The table of contents of a saved program. docs/saving.md specifies the file around it.
//
//   options "--precision=fast"
//   weight "linear.weight" storage=0 dtype=6 sizes=[4, 8] strides=[8, 1] offset=0 device="cpu"
//   weight "steps" storage=1 dtype=4 sizes=[] strides=[] offset=0 device="cpu" state
//   method "forward" positional=1 written=[] weights=[0, 1] dtypes=[9, 11, 11]
//     takes record "" {"x": %, "masks": [%, %], "causal": true}
//     returns (%, record "Output" {"scores": %}, {"loss": none})
//
// A method may leave out `dtypes`.
namespace gk {

struct Manifest {
  struct Weight {
    std::string name;
    // Weights that were tied, or views of one tensor, share one.
    size_t storage;
    // The number of a c10::ScalarType.
    int64_t dtype;
    std::vector<int64_t> sizes, strides;
    int64_t offset;
    std::string device;
    // Whether some method writes to its storage.
    bool isState;
  };
  struct Method {
    std::string name;
    CallingConvention convention;
  };

  std::string flags;
  std::vector<Weight> weights;
  std::vector<Method> methods;
};

// Throws BadInput. No number in the result is negative, and each position names something.
Manifest parseManifest(std::string_view text);

}  // namespace gk
