// Where ATen's CUDA kernels have no twin on the CPU, or one that rounds or returns otherwise.

#include "stand_in/host_kernels.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/zeros_like.h>

#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <string>

namespace gk::stand_in {
namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using c10::Stack;

Tensor wide(const Tensor& x) { return x.to(at::toOpMathType(x.scalar_type())); }

// --- Memory-efficient attention

// Keys or values, with one head for each of the query's.
Tensor repeated(const Tensor& x, const Tensor& query) {
  return wide(x).repeat_interleave(query.size(1) / x.size(1), 1);
}

struct Attention {
  Attention(const Tensor& query, const Tensor& key, const IValue& bias, bool isCausal,
            const IValue& givenScale)
      : scale(givenScale.toOptional<double>().value_or(1 / std::sqrt(query.size(-1)))),
        scores(wide(query).matmul(repeated(key, query).mT()) * scale) {
    if (bias.isTensor() && bias.toTensor().defined()) scores += bias.toTensor();
    if (isCausal)
      scores.masked_fill_(at::ones(scores.sizes().slice(2), at::kBool).triu(1), -INFINITY);
    // A query that sees no key gives zeros.
    weights = scores.softmax(-1).masked_fill(scores.amax(-1, true) == -INFINITY, 0);
  }

  Tensor dropout(double rate, const Tensor& seed) const {
    const at::Generator generator = at::detail::createCPUGenerator(seed.item<int64_t>());
    return (at::rand(scores.sizes(), generator, at::kFloat) >= rate) / (1 - rate);
  }

  double scale;
  Tensor scores, weights;
};

// Adds up the heads that `like` has as one. The kernel keeps those of a position together.
Tensor byPosition(const Tensor& x, const Tensor& like) {
  const Tensor summed = x.unflatten(1, {like.size(1), -1}).sum(2);
  return summed.to(like.scalar_type()).transpose(1, 2).contiguous().transpose(1, 2);
}

void attend(const OperatorHandle& /*op*/, Stack& s) {
  constexpr int64_t kQueriesInBlock = 32;
  const Tensor query = s[0].toTensor();
  const Attention attention(query, s[1].toTensor(), s[3], s[6].toBool(), s[7]);
  const Tensor seed = at::randint(INT32_MAX, {}, at::kLong);
  const Tensor weights = attention.weights * attention.dropout(s[5].toDouble(), seed);
  const int64_t padding = s[4].toBool() ? -query.size(2) & (kQueriesInBlock - 1) : -query.size(2);
  s = {byPosition(weights.matmul(repeated(s[2].toTensor(), query)), query),
       at::constant_pad_nd(attention.scores.logsumexp(-1), {0, padding}), seed,
       at::zeros_like(seed)};
}

void attendBackward(const OperatorHandle& /*op*/, Stack& s) {
  const Tensor grad = wide(s[0].toTensor()), query = s[1].toTensor(), key = s[2].toTensor();
  const Attention attention(query, key, s[4], s[11].toBool(), s[12]);
  const Tensor &weights = attention.weights,
               kept = attention.dropout(s[9].toDouble(), s[7].toTensor());
  const Tensor byWeight = grad.matmul(repeated(s[3].toTensor(), query).mT()) * kept;
  const Tensor byScore = weights * (byWeight - (byWeight * weights).sum(-1, true));
  s = {byPosition(byScore.matmul(repeated(key, query)) * attention.scale, query),
       byPosition(byScore.mT().matmul(wide(query)) * attention.scale, key),
       byPosition((weights * kept).mT().matmul(grad), key),
       s[10].toBoolList()[3] ? byScore.to(query.scalar_type()) : Tensor()};
}

// --- Halves

// Its third argument asks for a float32 result.
void softmax(const OperatorHandle& op, Stack& s) {
  if (s[2].toBool()) s = {wide(s[0].toTensor()), s[1], false};
  op.callBoxed(s);
}

// Its fourth argument is the dtype of the result.
void softmaxBackward(const OperatorHandle& op, Stack& s) {
  const at::ScalarType dtype = s[3].toScalarType();
  s = {wide(s[0].toTensor()), wide(s[1].toTensor()), s[2], at::toOpMathType(dtype)};
  op.callBoxed(s);
  s[0] = s[0].toTensor().to(dtype);
}

// Computes in float32, and rounds the first `kRounded` results: a norm's statistics stay wide.
template <size_t kRounded>
void widened(const OperatorHandle& op, Stack& s) {
  const at::ScalarType dtype = s[0].toTensor().scalar_type();
  for (IValue& x : s) {
    if (x.isTensor() && x.toTensor().defined()) x = wide(x.toTensor());
  }
  op.callBoxed(s);
  for (size_t i = 0; i < kRounded; ++i) {
    if (s[i].toTensor().defined()) s[i] = s[i].toTensor().to(dtype);
  }
}

void rmsNormBackward(const OperatorHandle& /*op*/, Stack& s) {
  const Tensor x = s[1].toTensor(), scale = s[3].toTensor();
  const auto rowRank = static_cast<int64_t>(s[2].toIntList().size());
  std::vector<int64_t> row(rowRank);
  std::iota(row.begin(), row.end(), -rowRank);
  const Tensor weight = s[4].toOptional<Tensor>().value_or(Tensor());
  const Tensor normal = wide(x) * scale, given = wide(s[0].toTensor());
  const Tensor grad = weight.defined() ? given * weight : given;
  s = {((grad - normal * (grad * normal).mean(row, true)) * scale).to(x.scalar_type()),
       weight.defined() ? (given * normal).sum_to_size(weight.sizes()).to(weight.scalar_type())
                        : Tensor()};
}

// A scalar on the host reaches the arithmetic unrounded, and a quotient by one is a product.
HostKernel arithmetic(const OperatorHandle& op, const Stack& arguments) {
  const std::array onHost{arguments[0].toTensor().is_cpu(), arguments[1].toTensor().is_cpu()};
  return [op, onHost](Stack& s) {
    const Tensor first = s[0].toTensor(), second = s[1].toTensor();
    const at::ScalarType dtype = at::result_type(first, second);
    if (!at::isFloatingType(dtype)) return op.callBoxed(s);
    for (const int i : {0, 1})
      s[i] = (onHost[i] ? s[i].toTensor() : s[i].toTensor().to(dtype)).to(at::toOpMathType(dtype));
    if (op.schema().name().starts_with("aten::div") && onHost[1]) {
      s = {s[0].toTensor() * (1 / second.item<double>())};
    } else {
      op.callBoxed(s);
    }
    s[0] = op.schema().is_mutable() ? first.copy_(s[0].toTensor()) : s[0].toTensor().to(dtype);
  };
}

}  // namespace

HostKernel hostKernelFor(const OperatorHandle& op, const Stack& arguments) {
  static const std::set<std::string> kArithmetic{
      "aten::add.Tensor",  "aten::sub.Tensor",  "aten::mul.Tensor",  "aten::div.Tensor",
      "aten::add_.Tensor", "aten::sub_.Tensor", "aten::mul_.Tensor", "aten::div_.Tensor"};
  static const std::map<std::string, void (*)(const OperatorHandle&, Stack&)> kOwn{
      {"aten::_scaled_dot_product_efficient_attention", attend},
      {"aten::_scaled_dot_product_efficient_attention_backward", attendBackward},
      {"aten::_softmax", softmax},
      {"aten::_log_softmax", softmax},
      {"aten::_softmax_backward_data", softmaxBackward},
      {"aten::_log_softmax_backward_data", softmaxBackward},
      {"aten::native_layer_norm", widened<1>},
      {"aten::native_layer_norm_backward", widened<3>},
      {"aten::_fused_rms_norm_backward", rmsNormBackward}};
  const std::string name = toString(op.operator_name());
  if (kArithmetic.contains(name)) return arithmetic(op, arguments);
  if (const auto own = kOwn.find(name); own != kOwn.end()) return std::bind_front(own->second, op);
  return [op](Stack& stack) { op.callBoxed(stack); };
}

bool returnsOnHost(const OperatorHandle& op, size_t result) {
  return result >= 2 && op.schema().name() == "aten::_scaled_dot_product_efficient_attention";
}

}  // namespace gk::stand_in
