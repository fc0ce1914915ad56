#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

// What gk knows about PyTorch's operators beyond their schemas, all from one table. A target is
// spelled as in a Call: "aten.add.Tensor".
namespace gk {

// --- Kinds

// Whether it is one of ATen's own operators, or a prim.
inline bool isPyTorchs(std::string_view target) {
  return target.starts_with("aten.") || target.starts_with("prims.");
}
// mm, bmm, addmm, baddbmm, matmul or linear.
bool isMatmul(std::string_view target);

// Whether PyTorch's libraries have a tuned kernel for it, which returns fresh tensors.
bool isLibraryOp(std::string_view target);
const std::set<std::string>& libraryFlagNames();

// Whether it changes the dtype, device or layout, and returns its operand if they are right
// already.
bool isConversion(std::string_view target);

// "aten.relu.default" for "aten.relu_.default", for the ops whose two forms take equal arguments.
std::optional<std::string> outOfPlaceTwin(std::string_view target);

// "aten.index_put_.default" for "aten.index_put.default", for an op that has such a twin.
std::string inPlaceTwin(std::string_view target);

// --- What the schema leaves out

// Whether a result may share storage with the first operand.
bool hasUndeclaredAlias(std::string_view target);

// Whether it takes (input, weight, bias, running_mean, running_var, training, ...), and writes the
// running statistics when training.
bool updatesRunningStatistics(std::string_view target);

// Whether it talks to other processes, so that all must make these calls in the same order.
bool isCollective(std::string_view target);

bool opensFile(std::string_view target);

// Whether it is known to raise no error that depends on its operands' values, as a bad index does.
bool acceptsAnyValues(std::string_view target);

// Whether it is a barrier only because its result's size depends on data, or it asserts a size.
bool definesOrChecksSize(std::string_view target);

// --- Autograd

// Whether its meaning lies in what it tells autograd or a tracer, as that of detach does.
bool isAutogradMarker(std::string_view target);

// Whether it gives truth values or positions, or reads no more than the types of its operands.
bool hasNoGradient(std::string_view target);

// Whether it reads no more than the types of the operands after the first, as type_as does.
bool readsOnlyFirstOperand(std::string_view target);

// --- Memory

// Whether ATen's kernel is known to give the same values whatever the strides of its operands.
// Pointwise ops and reductions are not listed: an expander that makes no view shows the same.
bool acceptsAnyLayout(std::string_view target);

// Whether eager lays its result out as any pointwise op's, while tracing may predict otherwise.
bool isTracedWithWrongStrides(std::string_view target);

// Whether its "out" overload runs the same code, so that the result can go into pooled memory.
bool hasUsefulOutOverload(std::string_view target);

// --- CUDA graphs

// Whether it is known never to wait for the device, given tensors that are all there. A capture
// that fails leaves PyTorch's allocator and generator in disarray, so no other op is tried.
bool isSafeToCapture(std::string_view target);

// Whether it is safe to capture even with operands on the host, which hold its seeds.
bool takesSeedsOnHost(std::string_view target);

// Whether it only reads or makes metadata.
bool enqueuesNothing(std::string_view target);

}  // namespace gk
