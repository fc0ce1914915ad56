// GK_PRODUCTS names the table that this compilation defines.
#include "kernels/cpu/bytes.h"

namespace gk::cpu {

extern const MicroKernels GK_PRODUCTS = byteKernels();

}  // namespace gk::cpu
