#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "passes/expand/site.h"

namespace gk::expanders {

// What a group of ops has in common.
struct Traits {
  // How a result is laid out where the front end does not say.
  enum class Result : uint8_t {
    Contiguous,
    LikeOperands,
    // As returned: a view of an operand, or laidOut() by the expander.
    AsIs,
  };

  // The lowest fusion_ops_level at which it fuses.
  int level = 0;
  Result result = Result::LikeOperands;
  // Made of other ATen ops, so that enable_expand_ops_only governs it.
  bool composite = false;
  bool random = false;
  // Its values are unspecified. It becomes a constant, which costs nothing unless it is stored.
  bool uninitialized = false;
  // Its result is its first operand with some elements changed.
  bool writes = false;
  // Of a contraction: a name such as "mm" or "bmm", which the op lists take to name it too.
  std::string_view family = {};
};

struct Expander {
  std::function<Values(const Site&)> run;
  Traits traits;
  bool returnsTuple = false;
  std::string flagName;
};

// How a formula's operands and result are typed.
enum class Typing : uint8_t {
  Common,      // all are cast to their commonType(), as is the result unless it is Bool
  Numbers,     // likewise, but not on bool
  IntToFloat,  // likewise, but integers give the default float dtype
  Floats,      // floating tensors only, and numbers keep the precision of the arithmetic
};

class Table {
 public:
  // Those of the ops that are added next.
  Traits traits;

  // `names` is a list such as "neg add.Tensor sum.* prims::fma". A name without an overload means
  // the default one, and * means all that have no entry of their own.
  void add(std::string_view names, std::function<Value(const Site&)> expander);
  void addTuple(std::string_view names, std::function<Values(const Site&)> expander);

  // A pointwise op as a function of its first arguments. An argument that is none is nothing.
  template <typename Formula>
  void formula(std::string_view names, Typing typing, Formula formula) {
    addFormula(names, typing, +formula);
  }
  void addFormula(std::string_view names, Typing typing, size_t arity,
                  std::function<Value(const Values&)> formula);

  const Expander* find(const std::string& target) const;
  auto begin() const { return expanders_.begin(); }
  auto end() const { return expanders_.end(); }

 private:
  template <typename... Operands>
  void addFormula(std::string_view names, Typing typing, Value (*formula)(Operands...)) {
    addFormula(names, typing, sizeof...(Operands), [formula](const Values& x) {
      return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) { return formula(x[kIndex]...); }
      (std::index_sequence_for<Operands...>());
    });
  }
  void insert(std::string_view names, Expander expander);

  std::map<std::string, Expander> expanders_;
};

const Table& table();

// Null for a node that is no call, or whose op has none.
inline const Expander* expanderOf(const Node* node) {
  return node->call ? table().find(node->call->target) : nullptr;
}

// Whether it is the `copy_` by which a transcription writes an input.
inline bool isAssignment(const Node& node) {
  return node.call && node.call->target == "aten.copy_.default";
}

// The dtype of an op on `operands`.
DType resultType(const Site& site, Typing typing, const Values& operands);

// The families, one to a file.
void addArithmetic(Table& table);
void addMath(Table& table);
void addActivations(Table& table);
void addConversions(Table& table);
void addFactories(Table& table);
void addRandom(Table& table);
void addViews(Table& table);
void addMovement(Table& table);
void addPadding(Table& table);
void addResampling(Table& table);
void addIndexing(Table& table);
void addScatters(Table& table);
void addEmbeddings(Table& table);
void addReductions(Table& table);
void addSoftmaxes(Table& table);
void addNorms(Table& table);
void addLosses(Table& table);
void addContractions(Table& table);
void addAttention(Table& table);
void addQuantization(Table& table);
void addPooling(Table& table);
void addConvolutions(Table& table);
void addHostArithmetic(Table& table);
// Refers to the entries of the others.
void addForeach(Table& table);

}  // namespace gk::expanders
