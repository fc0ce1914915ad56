#include "archive/argument_check.h"

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <set>

#include "ir/text.h"
#include "support/error.h"
#include "support/text.h"

namespace gk {
namespace {

int64_t extentOf(const c10::IValue& value, int dim) {
  return value.isInt() ? value.toInt() : value.toTensor().size(dim);
}

bool isOn(const at::Tensor& tensor, Device device) {
  if (device.kind == Device::Kind::Other) return true;
  if (device.kind == Device::Kind::Cpu) return tensor.is_cpu();
  return tensor.is_cuda() && tensor.get_device() == device.index;
}

std::vector<Symbol> symbolsOf(const Size& size) {
  std::vector<Symbol> symbols;
  size.collectSymbols(symbols);
  return symbols;
}

c10::ScalarType dtypeOf(const Type& type, const CallingConvention& convention, size_t position) {
  if (type.isTensor() && type.dtype != DType::Other)
    return static_cast<c10::ScalarType>(atenCodeOf(type.dtype));
  if (position >= convention.dtypes.size()) return c10::ScalarType::Undefined;
  if (convention.dtypes[position] >= static_cast<int64_t>(c10::ScalarType::Undefined))
    throw BadInput("argument ", position, " has an unknown dtype");
  return static_cast<c10::ScalarType>(convention.dtypes[position]);
}

}  // namespace

ArgumentCheck::ArgumentCheck(const Graph& graph, const CallingConvention& convention) {
  const std::vector<std::string> names = convention.argumentNames();
  std::set<std::string> known;
  for (size_t i = 0; i < names.size(); ++i) {
    const Type& type = graph.inputs()[i]->type;
    parameters_.push_back({names[i], type, dtypeOf(type, convention, i)});
    const Sizes sizes = type.kind == Type::Kind::Int ? Sizes{type.value} : type.shape;
    for (int dim = 0; dim < std::ssize(sizes); ++dim) {
      const std::optional<Symbol> symbol = sizes[dim].asSymbol();
      if (symbol && known.insert(symbol->name).second) {
        sources_.push_back({{i, dim, sizes[dim], sizes_.slotOf(*symbol)}, *symbol});
      } else {
        derived_.push_back({i, dim, sizes[dim]});
      }
    }
  }
  const auto isUnknown = [&](const Size& size) {
    return std::ranges::any_of(symbolsOf(size),
                               [&](const Symbol& symbol) { return !known.contains(symbol.name); });
  };
  std::erase_if(derived_, [&](const Extent& extent) { return isUnknown(extent.size); });
  for (Extent& extent : derived_) extent.slot = sizes_.compile(extent.size);
  for (const size_t position : convention.written) {
    Parameter& written = parameters_[position];
    if (!written.strides.empty() || !hasDistinctAddresses(written.type)) continue;
    const Sizes& strides = written.type.layout->strides;
    if (std::ranges::any_of(strides, isUnknown)) continue;
    for (const Size& stride : strides) written.strides.push_back(sizes_.compile(stride));
  }
}

ArgumentCheck::Values ArgumentCheck::operator()(const Stack& arguments) const {
  TORCH_CHECK_TYPE(arguments.size() == parameters_.size(), "got ", arguments.size(),
                   " arguments for (", signature(), ")");
  for (size_t i = 0; i < arguments.size(); ++i) checkKind(parameters_[i], arguments[i]);
  Values slots(sizes_.initialSlots().begin(), sizes_.initialSlots().end());
  for (const Source& source : sources_) {
    const Extent& extent = source.extent;
    const Range range = source.symbol.range;
    const int64_t value = slots[extent.slot] = extentOf(arguments[extent.parameter], extent.dim);
    const auto require = [&](bool holds, const char* relation, int64_t bound) {
      TORCH_CHECK_VALUE(holds, nameOf(extent), " is ", value, ", and must be ", relation, bound);
    };
    // torch.export admits 0 wherever it admits 1. Kernels do not, so ATen takes such a call.
    require(value >= range.min || (value == 0 && range.min == 1), "at least ", range.min);
    require(value <= range.max, "at most ", range.max);
    require(value % source.symbol.multipleOf == 0, "a multiple of ", source.symbol.multipleOf);
  }
  sizes_.run({slots.data(), slots.size()});
  for (const Extent& extent : derived_) {
    const int64_t value = extentOf(arguments[extent.parameter], extent.dim);
    TORCH_CHECK_VALUE(value == slots[extent.slot], nameOf(extent), " is ", value, ", and must be ",
                      slots[extent.slot], sourcesOf(extent.size));
  }
  return slots;
}

at::Tensor ArgumentCheck::withExportedStrides(size_t position, const at::Tensor& argument,
                                              const Values& values) const {
  c10::DimVector strides;
  bool differs = false;
  for (const HostProgram::Slot slot : parameters_[position].strides) {
    const auto dim = static_cast<int64_t>(strides.size());
    differs |= argument.size(dim) > 1 && argument.stride(dim) != values[slot];
    strides.push_back(values[slot]);
  }
  if (!differs) return {};
  return argument.new_empty_strided(argument.sizes(), strides).copy_(argument);
}

void ArgumentCheck::checkKind(const Parameter& parameter, const c10::IValue& value) {
  const std::string& name = parameter.name;
  const Type& type = parameter.type;
  if (type.kind == Type::Kind::Int) {
    TORCH_CHECK_TYPE(value.isInt(), name, " must be an integer");
    return;
  }
  TORCH_CHECK_TYPE(value.isTensor() && value.toTensor().defined(), name, " must be a tensor");
  const at::Tensor& tensor = value.toTensor();
  const c10::ScalarType dtype = parameter.dtype;
  TORCH_CHECK_TYPE(dtype == c10::ScalarType::Undefined || tensor.scalar_type() == dtype, name,
                   " has the dtype ", tensor.scalar_type(), ", and must have ", dtype);
  if (!type.isTensor()) return;
  TORCH_CHECK_VALUE(tensor.dim() == type.rank(), name, " has ", tensor.dim(),
                    " dimensions, and must have ", type.rank());
  TORCH_CHECK_VALUE(isOn(tensor, type.device), name, " is on ", tensor.device(),
                    ", and must be on ", str(type.device));
}

std::string ArgumentCheck::nameOf(const Extent& extent) const {
  const Parameter& parameter = parameters_[extent.parameter];
  return parameter.type.isTensor() ? str(parameter.name, ".shape[", extent.dim, ']')
                                   : parameter.name;
}

std::string ArgumentCheck::sourcesOf(const Size& size) const {
  if (size.isConstant()) return " as at export, where dynamic_shapes could free it";
  const std::vector<Symbol> symbols = symbolsOf(size);
  std::vector<std::string> names;
  for (const Source& source : sources_) {
    if (std::ranges::count(symbols, source.symbol) > 0) names.push_back(nameOf(source.extent));
  }
  return " to go with " + join(names, " and ");
}

std::string ArgumentCheck::signature() const {
  return join(parameters_, ", ", [](const Parameter& parameter) {
    Type shown = parameter.type;
    shown.layout.reset();
    return str(parameter.name, ": ", shown);
  });
}

}  // namespace gk
