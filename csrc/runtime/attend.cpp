// The second half of flex_attention, as one op whose expander can skip hidden keys.
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include <limits>

namespace gk {
namespace {

// Gives the result, and each row's log-sum-exp and maximum.
std::tuple<at::Tensor, at::Tensor, at::Tensor> attend(const at::Tensor& scores,
                                                      const at::Tensor& isVisible,
                                                      const at::Tensor& value) {
  const at::Tensor masked = at::where(isVisible, scores, -std::numeric_limits<double>::infinity());
  const at::Tensor weights = at::_safe_softmax(masked, -1).to(value.scalar_type());
  return {weights.matmul(value), masked.logsumexp(-1), masked.amax(-1)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(gk, library) {
  library.def(
      "_attend(Tensor scores, Tensor is_visible, Tensor value) -> (Tensor, Tensor, Tensor)");
  library.impl("_attend", c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(attend));
}

}  // namespace gk
