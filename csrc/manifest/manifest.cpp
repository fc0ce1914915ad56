#include "manifest/manifest.h"

#include <algorithm>
#include <set>

#include "ir/scanner.h"
#include "ir/text.h"

namespace gk {
namespace {

// Every part of a signature gets a name that repeats the keys above it.
constexpr size_t kMostParts = size_t{1} << 16, kLongestPath = 1024;

class ManifestParser {
 public:
  explicit ManifestParser(std::string_view text) : in_(text) {}

  Manifest parse() {
    Manifest manifest;
    in_.expect("options");
    manifest.flags = in_.string();
    while (in_.acceptWord("weight")) manifest.weights.push_back(weight());
    std::set<std::string> names;
    do {
      in_.expect("method");
      std::string name = in_.string();
      if (!names.insert(name).second) in_.fail("two methods are named ", name);
      manifest.methods.push_back({std::move(name), convention(manifest.weights.size())});
    } while (!in_.atEnd());
    return manifest;
  }

 private:
  // What lies above a part of a signature.
  struct Path {
    int depth = 0;
    size_t keyBytes = 0;
  };

  ManifestParser& field(std::string_view name) {
    in_.expect(name);
    in_.expect("=");
    return *this;
  }

  int64_t count() {
    const int64_t value = in_.integer();
    if (value < 0) in_.fail("a number is negative");
    return value;
  }

  template <typename Number>
  std::vector<Number> counts() {
    in_.expect("[");
    return in_.listUntil("]", [&] { return static_cast<Number>(count()); });
  }

  Manifest::Weight weight() {
    Manifest::Weight weight{.name = in_.string(),
                            .storage = static_cast<size_t>(field("storage").count()),
                            .dtype = field("dtype").count(),
                            .sizes = field("sizes").counts<int64_t>(),
                            .strides = field("strides").counts<int64_t>(),
                            .offset = field("offset").count(),
                            .device = field("device").in_.string(),
                            .isState = in_.acceptWord("state")};
    if (weight.sizes.size() != weight.strides.size() || weight.sizes.size() > kMaxRank)
      in_.fail(weight.name, " needs a stride for each of at most ", kMaxRank, " sizes");
    return weight;
  }

  CallingConvention convention(size_t weightCount) {
    CallingConvention it;
    it.positional = field("positional").count();
    it.written = field("written").counts<size_t>();
    it.weights = field("weights").counts<size_t>();
    if (in_.peek() == 'd') it.dtypes = field("dtypes").counts<int64_t>();
    in_.expect("takes");
    it.parameters = nesting({});
    if (it.parameters.kind != Nesting::Kind::Record || it.positional > it.parameters.keys.size())
      in_.fail("the parameters lack names");
    requireBelow(it.written, it.argumentNames().size(), "argument");
    requireBelow(it.weights, weightCount, "weight");
    in_.expect("returns");
    it.results = nesting({});
    return it;
  }

  void requireBelow(const std::vector<size_t>& positions, size_t limit, const char* what) const {
    for (const size_t position : positions) {
      if (position >= limit) in_.fail("there is no ", what, ' ', position);
    }
  }

  Argument literal() {
    if (in_.peek() == '"') return {in_.string()};
    if (in_.acceptWord("none")) return {};
    if (in_.acceptWord("true")) return {true};
    if (in_.acceptWord("false")) return {false};
    return std::visit([](auto number) { return Argument{number}; }, in_.number());
  }

  Argument key(bool mustBeName) {
    if (!mustBeName && in_.peek() != '"') return {in_.integer()};
    return {in_.string()};
  }

  Nesting nesting(Path path) {
    using Kind = Nesting::Kind;
    if (path.depth > kMaxNesting) in_.fail("nested more than ", kMaxNesting, " deep");
    if (path.keyBytes > kLongestPath)
      in_.fail("keys are past the limit of ", kLongestPath, " bytes");
    if (++parts_ > kMostParts) in_.fail("signatures are past the limit of ", kMostParts, " parts");
    if (in_.accept("%")) return {};
    if (in_.accept("(")) return children({Kind::Tuple}, ")", path);
    if (in_.accept("[")) return children({Kind::List}, "]", path);
    if (in_.accept("{")) return children({Kind::Dict}, "}", path);
    if (!in_.acceptWord("record")) return {Kind::Constant, literal()};
    Nesting record{Kind::Record, {in_.string()}};
    in_.expect("{");
    return children(std::move(record), "}", path);
  }

  Nesting children(Nesting parent, std::string_view close, Path path) {
    parent.children = in_.listUntil(close, [&] {
      Path below{path.depth + 1, path.keyBytes};
      if (close == "}") {
        parent.keys.push_back(key(parent.kind == Nesting::Kind::Record));
        if (const auto* name = parent.keys.back().as<std::string>()) below.keyBytes += name->size();
        in_.expect(":");
      }
      return nesting(below);
    });
    return parent;
  }

  Scanner in_;
  size_t parts_ = 0;
};

}  // namespace

Manifest parseManifest(std::string_view text) { return ManifestParser(text).parse(); }

}  // namespace gk
