#include "passes/expand/site.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "aten/facts.h"

namespace gk::expanders {
namespace {

// A CPU tensor of rank 0 may stand beside tensors of any device.
Device deviceOf(const std::vector<const Type*>& tensors) {
  std::optional<Device> device;
  for (const Type* type : tensors) {
    if (type->device.kind == Device::Kind::Cpu && type->rank() == 0) continue;
    require(device.value_or(type->device) == type->device, "its operands are on several devices");
    device = type->device;
  }
  return device.value_or(Device{});
}

Device parseDevice(std::string_view name) {
  if (name == "cpu") return {};
  constexpr std::string_view kCuda = "cuda:";
  require(name.starts_with(kCuda), "only ATen handles its device");
  Device device{.kind = Device::Kind::Cuda};
  std::from_chars(name.data() + kCuda.size(), name.data() + name.size(), device.index);
  return device;
}

int wrapDim(const Size& dim, int rank) {
  const int limit = std::max(rank, 1);
  require(dim.isConstant() && dim.constant() >= -limit && dim.constant() < limit,
          "a dimension is out of range");
  return static_cast<int>((dim.constant() + limit) % limit);
}

Size sizeOf(const Argument& argument, const std::vector<Node*>& operands) {
  if (const auto* integer = argument.as<int64_t>()) return *integer;
  const auto* operand = argument.as<Argument::Operand>();
  require(operand != nullptr, "an argument is of an unexpected kind");
  const Type& type = operands[operand->index]->type;
  require(type.kind == Type::Kind::Int, "the type of an operand is unknown or only ATen's");
  return type.value;
}

Value valueOf(Builder& builder, const Argument& argument, const std::vector<Node*>& operands);

// A float that the host computes from sizes, such as 1 / n. The kernel computes it again.
Value hostFloat(Builder& builder, const Node& node) {
  static const std::map<std::string, Op> kOps = {{"py.float", Op::Cast}, {"py.neg", Op::Neg},
                                                 {"py.add", Op::Add},    {"py.sub", Op::Sub},
                                                 {"py.mul", Op::Mul},    {"py.truediv", Op::Div}};
  const auto op = node.call ? kOps.find(node.call->target) : kOps.end();
  require(op != kOps.end(), "the type of an operand is unknown or only ATen's");
  Values operands;
  for (const Argument& argument : node.call->arguments) {
    const Value operand = valueOf(builder, argument, node.inputs).to(DType::F64);
    operands.push_back(Value::number(builder, operand.node()));
  }
  return op->second == Op::Cast ? operands.at(0) : compute(op->second, operands);
}

Value valueOf(Builder& builder, const Argument& argument, const std::vector<Node*>& operands) {
  const auto constant = [&](Scalar value, DType dtype) {
    return Value::number(builder, builder.constant(value, dtype));
  };
  if (argument.as<Argument::None>()) return {};
  if (const auto* flag = argument.as<bool>()) return constant(int64_t{*flag}, DType::Bool);
  if (const auto* real = argument.as<double>()) return constant(*real, DType::F64);
  if (const auto* operand = argument.as<Argument::Operand>()) {
    Node* node = operands[operand->index];
    if (node->type.isTensor()) return {builder, node};
    if (node->type.kind == Type::Kind::Opaque) return hostFloat(builder, *node);
  }
  return numberOf(builder, sizeOf(argument, operands));
}

}  // namespace

Site::Site(const Context& context, Argument::List arguments, const std::vector<Node*>& operands,
           std::vector<const Type*> expected)
    : context_(context),
      arguments_(std::move(arguments)),
      operands_(operands),
      expected_(std::move(expected)) {
  builder().device = deviceOf(tensorTypes());
}

Site Site::element(size_t index) const {
  Argument::List arguments;
  for (const Argument& argument : arguments_) {
    const auto* list = argument.as<Argument::List>();
    require(!list || index < list->size(), "its lists differ in length");
    arguments.push_back(list ? (*list)[index] : argument);
  }
  return {context_, std::move(arguments), operands_, {expected(index)}};
}

const Type* Site::expected(size_t result) const {
  const Type* type = result < expected_.size() ? expected_[result] : nullptr;
  return type && type->isTensor() ? type : nullptr;
}

bool Site::isTraced() const {
  return std::ranges::any_of(expected_, [](const Type* type) { return type && type->isTensor(); });
}

DType Site::expectedDType(size_t result, DType otherwise) const {
  return expected(result) ? expected(result)->dtype : otherwise;
}

DType Site::defaultFloat() const {
  const DType dtype = expectedDType(0, context_.defaultFloat);
  return isFloat(dtype) ? dtype : context_.defaultFloat;
}

void Site::requireAtMost(const Size& a, const Size& b) const {
  if (provablyAtMost(a, b)) return;
  std::vector<Symbol> symbols;
  (b - a).collectSymbols(symbols);
  const bool dependsOnData =
      std::ranges::find_first_of(symbols, context_.dataDependentSymbols) != symbols.end();
  require(isTraced() && !dependsOnData && a.hint() <= b.hint(), "its sizes may be out of range");
  // PyTorch does not guard all that its kernels check.
  const Size shortfall = min(b - a, 0);
  std::vector<Requirement>& requirements = builder().graph().requirements;
  if (std::ranges::count(requirements, shortfall, &Requirement::left) > 0) return;
  requirements.push_back({.left = shortfall,
                          .right = 0,
                          .op = builder().origin ? builder().origin->op : "an op",
                          .otherwise = Requirement::Otherwise::RunUnfused});
}

void Site::collectTensorTypes(const Argument::List& arguments,
                              std::vector<const Type*>& types) const {
  for (const Argument& argument : arguments) {
    if (const auto* list = argument.as<Argument::List>()) collectTensorTypes(*list, types);
    const auto* operand = argument.as<Argument::Operand>();
    if (operand && operands_[operand->index]->type.isTensor()) {
      types.push_back(&operands_[operand->index]->type);
    }
  }
}

std::vector<const Type*> Site::tensorTypes() const {
  std::vector<const Type*> types;
  collectTensorTypes(arguments_, types);
  return types;
}

const Argument& Site::at(size_t i) const {
  static const Argument none;
  return i < arguments_.size() ? arguments_[i] : none;
}

Value Site::value(size_t i) const { return valueOf(builder(), at(i), operands_); }

Size Site::size(size_t i) const { return sizeOf(at(i), operands_); }

Value Site::value(size_t i, double otherwise) const {
  if (!isNone(i)) return value(i);
  return Value::number(builder(), builder().constant(otherwise, DType::F64));
}

Values Site::values(size_t i) const {
  require(isList(i), "a list is known only at run time");
  Values values;
  for (const Argument& entry : *at(i).as<Argument::List>())
    values.push_back(valueOf(builder(), entry, operands_));
  return values;
}

Value Site::tensor(size_t i) const {
  const Value x = value(i);
  require(x.isTensor(), "an argument is no tensor");
  return x;
}

Value Site::floats(size_t i) const {
  const Value x = tensor(i);
  if (!isFloat(x.dtype())) throw Unsupported("it is on ", x.dtype());
  return x;
}

bool Site::flag(size_t i) const {
  if (const auto* flag = at(i).as<bool>()) return *flag;
  return !isNone(i) && integer(i) != 0;
}

int64_t Site::integer(size_t i) const {
  const Size integer = size(i);
  require(integer.isConstant(), "an argument is known only at run time");
  return integer.constant();
}

double Site::real(size_t i) const {
  if (const auto* real = at(i).as<double>()) return *real;
  return static_cast<double>(integer(i));
}

const std::string& Site::text(size_t i) const {
  require(at(i).as<std::string>() != nullptr, "an argument is known only at run time");
  return *at(i).as<std::string>();
}

DType Site::dtype(size_t i, DType otherwise) const {
  const DType dtype = isNone(i) ? otherwise : dtypeFromAten(integer(i));
  require(dtype != DType::Other, "only ATen handles its dtype");
  return dtype;
}

std::optional<Size> Site::optionalSize(size_t i) const {
  return isNone(i) ? std::nullopt : std::optional(size(i));
}

Size Site::index(size_t i, const Size& size) const {
  Size index = wrapIndex(this->size(i), size);
  requireAtMost(0, index);
  requireAtMost(index + 1, size);
  return index;
}

Sizes Site::sizes(size_t i) const {
  if (!isList(i)) return isNone(i) ? Sizes{} : Sizes{size(i)};
  Sizes sizes;
  for (const Argument& entry : *at(i).as<Argument::List>())
    sizes.push_back(sizeOf(entry, operands_));
  return sizes;
}

int Site::dim(size_t i, int rank) const { return wrapDim(size(i), rank); }

Dims Site::dims(size_t i, int rank) const {
  Dims dims;
  for (const Size& given : sizes(i)) {
    const int dim = wrapDim(given, rank);
    require(std::ranges::count(dims, dim) == 0, "a dimension is named twice");
    dims.push_back(dim);
  }
  return rank == 0 ? Dims{} : dims;
}

Sizes Site::strides(size_t i, Value x, MemoryFormat otherwise) const {
  const int64_t code = isNone(i) ? static_cast<int64_t>(otherwise) : integer(i);
  const auto is = [&](MemoryFormat format) { return code == static_cast<int64_t>(format); };
  if (is(MemoryFormat::Contiguous)) return contiguousStrides(x.shape());
  if (is(MemoryFormat::Preserve)) {
    return denseStrides(x.shape(), dimensionOrder(x.shape(), {&x.node()->type}));
  }
  require(x.rank() == (is(MemoryFormat::ChannelsLast) ? 4 : 5), "its memory format does not fit");
  Dims order = allDims(x);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return denseStrides(x.shape(), order);
}

void Site::place(size_t i) const {
  if (expected()) {
    builder().device = expected()->device;
  } else if (!isNone(i)) {
    builder().device = parseDevice(text(i));
  }
}

Value Site::callInPlace(Value base, std::string reason) const {
  require(at(0) == Argument{Argument::Operand{0}}, "an argument is no tensor");
  std::vector<Node*> operands = operands_;
  operands[0] = base.node();
  for (Node*& operand : operands) {
    if (operand->type.isTensor() && !operand->type.layout)
      operand = builder().copy(operand, contiguousStrides(operand->shape()));
  }
  Call call{.target = inPlaceTwin(builder().origin->op),
            .arguments = arguments_,
            .writes = true,
            .reason = std::move(reason)};
  return base.wrap(builder().call(std::move(call), std::move(operands), base.node()->type));
}

DType Site::tensorOptions(size_t i, DType otherwise) const {
  require(!flag(i + 1), "its result is sparse");
  require(!flag(i + 3), "its result is in pinned memory");
  place(i + 2);
  return dtype(i, expectedDType(0, otherwise));
}

}  // namespace gk::expanders
