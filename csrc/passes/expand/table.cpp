#include "passes/expand/table.h"

#include <algorithm>
#include <sstream>

#include "aten/flag_names.h"

namespace gk::expanders {

DType resultType(const Site& site, Typing typing, const Values& operands) {
  Values deciding = operands;
  if (typing == Typing::Floats) std::erase_if(deciding, [](Value x) { return !x.isTensor(); });
  const DType dtype = commonType(deciding, site.defaultFloat());
  if (isFloat(dtype)) return dtype;
  if (typing == Typing::Floats || (typing == Typing::Numbers && dtype == DType::Bool)) {
    throw Unsupported("it is on ", dtype);
  }
  return typing == Typing::IntToFloat ? site.defaultFloat() : dtype;
}

void Table::insert(std::string_view names, Expander expander) {
  std::istringstream words{std::string(names)};
  for (std::string target; words >> target;) {
    if (const size_t colons = target.find("::"); colons != std::string::npos) {
      target.replace(colons, 2, ".");
    } else if (!target.starts_with("py.")) {
      target.insert(0, "aten.");
    }
    if (std::ranges::count(target, '.') == 1 && !target.starts_with("py.")) target += ".default";
    expander.flagName = flagNameOf(target);
    if (!expanders_.emplace(target, expander).second)
      throw InternalError(target, " is listed twice");
  }
}

void Table::add(std::string_view names, std::function<Value(const Site&)> expander) {
  insert(names,
         {[run = std::move(expander)](const Site& site) { return Values{run(site)}; }, traits});
}

void Table::addTuple(std::string_view names, std::function<Values(const Site&)> expander) {
  insert(names, {std::move(expander), traits, true});
}

void Table::addFormula(std::string_view names, Typing typing, size_t arity,
                       std::function<Value(const Values&)> formula) {
  add(names, [=, formula = std::move(formula)](const Site& site) {
    Values operands;
    for (size_t i = 0; i < arity; ++i) operands.push_back(site.value(i));
    require(std::ranges::any_of(operands, &Value::isTensor), "it is not on tensors");
    const DType dtype = resultType(site, typing, operands);
    for (Value& operand : operands) {
      const bool isParameter = typing == Typing::Floats && !operand.isTensor();
      if (!operand.exists()) continue;
      if (isParameter) {
        requireFits(operand, computeType(dtype));
      } else {
        operand = operand.to(dtype);
      }
    }
    const Value result = formula(operands);
    return result.dtype() == DType::Bool ? result : result.to(dtype);
  });
}

const Expander* Table::find(const std::string& target) const {
  auto found = expanders_.find(target);
  if (found == end()) found = expanders_.find(target.substr(0, target.rfind('.')) + ".*");
  return found == end() ? nullptr : &found->second;
}

const Table& table() {
  static const Table all = [] {
    Table table;
    for (const auto family :
         {addArithmetic,   addMath,     addActivations,  addConversions, addFactories,
          addRandom,       addViews,    addMovement,     addPadding,     addResampling,
          addIndexing,     addScatters, addEmbeddings,   addReductions,  addSoftmaxes,
          addNorms,        addLosses,   addContractions, addAttention,   addHostArithmetic,
          addQuantization, addPooling,  addConvolutions, addForeach}) {
      table.traits = {};
      family(table);
    }
    return table;
  }();
  return all;
}

}  // namespace gk::expanders
