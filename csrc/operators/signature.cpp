#include "operators/signature.h"

#include <ATen/Context.h>
#include <ATen/core/ivalue.h>
#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <bit>
#include <map>

#include "operators/schema.h"
#include "runtime/tensors.h"
#include "support/text.h"

namespace gk {
namespace {

using c10::IValue;

// A size or stride below this changes how tensors broadcast, so it is part of the form.
constexpr int64_t kMinExtent = 2;

// What a stride is, unless it is 0, 1, or kSpans plus the dimension that it steps over whole.
constexpr int64_t kUnused = -1, kFree = -2, kSpans = 2;

int64_t strideRule(c10::IntArrayRef sizes, c10::IntArrayRef strides, size_t dim) {
  if (sizes[dim] == 1) return kUnused;
  if (strides[dim] < kMinExtent) return strides[dim];
  for (size_t inner = sizes.size(); inner-- > 0;) {
    if (sizes[inner] > 1 && sizes[inner] * strides[inner] == strides[dim]) return kSpans + inner;
  }
  return kFree;
}

DType dtypeOf(const at::Tensor& tensor) {
  return dtypeFromAten(static_cast<int64_t>(tensor.scalar_type()));
}

Device deviceOf(const at::Tensor& tensor) {
  return tensor.is_cuda() ? Device{Device::Kind::Cuda, tensor.get_device()} : Device{};
}

bool isFusable(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_cpu() || tensor.is_cuda()) && isPlain(tensor) &&
         dtypeOf(tensor) != DType::Other;
}

// A Python number that a trace recorded as a tensor still promotes as a number does.
bool isWrappedNumber(const IValue& value) {
  return value.isTensor() && value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
}

void describeTensor(const at::Tensor& tensor, Signature& signature) {
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  signature.form.append(
      {static_cast<int64_t>(tensor.scalar_type()), tensor.get_device(), tensor.dim()});
  // Ops on images go by this, which even the stride of a dimension of size 1 can decide.
  signature.form.push_back(static_cast<int64_t>(tensor.suggest_memory_format()));
  for (const int64_t size : sizes) {
    if (size >= kMinExtent) signature.extents.push_back(size);
  }
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    signature.form.push_back(strideRule(sizes, strides, dim));
    if (signature.form.back() == kFree) signature.extents.push_back(strides[dim]);
  }
}

// The kinds of input other than tensors, apart from every dtype's number.
enum Tag : int64_t { kNone = -1, kInteger = -2, kExtent = -3, kReal = -4, kBool = -5 };

bool describe(const IValue& input, Signature& signature) {
  if (input.isTensor()) {
    const at::Tensor& tensor = input.toTensor();
    if (!isFusable(tensor) || tensor.numel() == 0) return false;
    if (!isWrappedNumber(input)) {
      describeTensor(tensor, signature);
      return true;
    }
  } else if (input.isInt() && input.toInt() >= kMinExtent) {
    signature.form.push_back(kExtent);
    signature.extents.push_back(input.toInt());
    return true;
  }
  const IValue number = input.isTensor() ? IValue(input.toTensor().item()) : input;
  if (number.isNone()) signature.form.push_back(kNone);
  if (number.isBool()) signature.form.append({kBool, number.toBool()});
  if (number.isInt()) signature.form.append({kInteger, number.toInt()});
  if (number.isDouble()) signature.form.append({kReal, std::bit_cast<int64_t>(number.toDouble())});
  return !number.isSymInt();
}

// `nextExtent` gives the extents in the order of describeTensor().
Type typeOf(const at::Tensor& tensor, const std::function<Size()>& nextExtent) {
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  Sizes shape, free(sizes.size());
  for (const int64_t size : sizes) shape.push_back(size >= kMinExtent ? nextExtent() : size);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (strideRule(sizes, strides, dim) == kFree) free[dim] = nextExtent();
  }
  const std::function<Size(size_t)> strideOf = [&](size_t dim) -> Size {
    const int64_t rule = strideRule(sizes, strides, dim);
    if (rule == kFree) return free[dim];
    if (rule >= kSpans) return shape[rule - kSpans] * strideOf(rule - kSpans);
    if (rule != kUnused) return rule;
    return dim + 1 < sizes.size() ? shape[dim + 1] * strideOf(dim + 1) : 1;
  };
  Layout layout;
  for (size_t dim = 0; dim < sizes.size(); ++dim) layout.strides.push_back(strideOf(dim));
  return {Type::Kind::Tensor, dtypeOf(tensor), deviceOf(tensor), shape, layout};
}

// Writes the `literals`, which go by node id, into a call's arguments and drops those operands.
void substitute(const std::map<int, Argument>& literals, const std::vector<Node*>& operands,
                Argument::List& arguments, std::vector<Node*>& remaining) {
  for (Argument& argument : arguments) {
    if (auto* list = std::get_if<Argument::List>(&argument.value)) {
      substitute(literals, operands, *list, remaining);
    } else if (const auto* operand = argument.as<Argument::Operand>()) {
      Node* value = operands[operand->index];
      const auto literal = literals.find(value->id);
      argument = literal != literals.end()
                     ? literal->second
                     : Argument{Argument::Operand{static_cast<int>(remaining.size())}};
      if (literal == literals.end()) remaining.push_back(value);
    }
  }
}

}  // namespace

std::optional<Signature> Signature::of(c10::ArrayRef<IValue> inputs) {
  std::optional<Signature> signature(std::in_place);
  signature->form = {static_cast<int64_t>(c10::get_default_dtype_as_scalartype()),
                     at::globalContext().deterministicAlgorithms()};
  for (const IValue& input : inputs) {
    if (!describe(input, *signature)) return std::nullopt;
  }
  return signature;
}

ExtentPattern::ExtentPattern(const std::vector<const Signature*>& examples) {
  std::map<std::vector<int64_t>, size_t> symbols;
  for (size_t i = 0; i < examples[0]->extents.size(); ++i) {
    std::vector<int64_t> course;
    for (const Signature* example : examples) course.push_back(example->extents[i]);
    entries_.push_back({course[0]});
    if (std::ranges::count(course, course[0]) == std::ssize(course)) continue;
    entries_.back().symbol = symbols.try_emplace(course, i).first->second;
  }
}

bool ExtentPattern::matches(const Signature& signature) const {
  return std::ranges::equal(entries_, signature.extents, [&](const Entry& entry, int64_t extent) {
    return extent == (entry.symbol ? signature.extents[*entry.symbol] : entry.example);
  });
}

bool ExtentPattern::hasSymbols() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) { return entry.symbol.has_value(); });
}

Sizes ExtentPattern::sizes() const {
  Sizes sizes;
  for (const auto& [example, symbol] : entries_) {
    sizes.push_back(
        symbol
            ? Size(Symbol{.name = str('s', *symbol), .range = {.min = kMinExtent}, .hint = example})
            : example);
  }
  return sizes;
}

Graph ExtentPattern::apply(const Graph& region, c10::ArrayRef<IValue> inputs) const {
  Graph typed = region.clone();
  std::map<int, Argument> literals;
  const Sizes extents = sizes();
  size_t position = 0;
  const auto nextExtent = [&] { return extents[position++]; };
  for (Node* node : typed.inputs()) {
    const IValue& input = inputs[node->id];
    if (isWrappedNumber(input)) {
      literals[node->id] = *literalOf(input.toTensor().item());
    } else if (input.isTensor()) {
      node->type = typeOf(input.toTensor(), nextExtent);
    } else if (input.isInt()) {
      node->type = Type::integer(input.toInt() >= kMinExtent ? nextExtent() : input.toInt());
    } else {
      literals[node->id] = *literalOf(input);
    }
  }
  for (Node* node : typed.nodesOf(Op::Call)) {
    Call call = *node->call;
    substitute(literals, std::exchange(node->inputs, {}), call.arguments, node->inputs);
    node->call = std::make_shared<const Call>(std::move(call));
  }
  return typed;
}

Type concreteTypeOf(const IValue& value) {
  if (value.isInt()) return Type::integer(value.toInt());
  if (!value.isTensor() || !isFusable(value.toTensor())) return {};
  const at::Tensor& tensor = value.toTensor();
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  return {Type::Kind::Tensor, dtypeOf(tensor), deviceOf(tensor), Sizes(sizes.begin(), sizes.end()),
          Layout{Sizes(strides.begin(), strides.end())}};
}

}  // namespace gk
