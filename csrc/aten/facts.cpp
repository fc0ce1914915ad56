#include "aten/facts.h"

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <vector>

#include "aten/flag_names.h"

namespace gk {
namespace {

// facts.h says what each means.
enum Fact : uint32_t {
  kMatmul = 1 << 0,
  kLibrary = 1 << 1,
  kConversion = 1 << 2,
  kInPlace = 1 << 3,
  kAliases = 1 << 4,
  kUpdatesStatistics = 1 << 5,
  kCollective = 1 << 6,
  kOpensFile = 1 << 7,
  kMarker = 1 << 8,
  kNoGradient = 1 << 9,
  kFirstOperandOnly = 1 << 10,
  kAnyLayout = 1 << 11,
  kOutOverload = 1 << 12,
  kCapturable = 1 << 13,
  kHostSeeds = 1 << 14,
  kMetadata = 1 << 15,
  kAnyValues = 1 << 16,
  kMistraced = 1 << 17,
  kSizeBarrier = 1 << 18,
};

struct Row {
  // A name without an overload means all of them, and a * any ending. The namespace is aten unless
  // one is given, as in c10d::*. An op has the facts of every row that names it.
  const char* names;
  int facts;
};

// clang-format off
constexpr Row kTable[] = {
    // Products
    {"mm.default addmm.default bmm.default baddbmm.default", kMatmul | kOutOverload},
    {"matmul.default linear.default", kMatmul},
    {"mm addmm bmm baddbmm matmul linear mv addmv", kLibrary | kCapturable | kAnyLayout},
    {"_int_mm _scaled_mm", kLibrary | kCapturable},
    {"addbmm", kLibrary},
    {"dot _addmm_activation", kCapturable},

    // Attention
    {"scaled_dot_product_attention _scaled_dot_product_flash_attention_backward", kLibrary},
    {"_scaled_dot_product_* _flash_attention_* _efficient_attention_*", kHostSeeds},

    // Images
    {"convolution convolution_backward max_pool2d max_pool2d_with_indices_backward avg_pool2d "
     "avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward", kLibrary},
    {"convolution* _convolution max_pool* avg_pool* _adaptive_avg_pool* adaptive_max_pool* "
     "upsample_* reflection_pad* replication_pad* grid_sampler*", kCapturable},
    {"convolution max_pool2d max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d "
     "adaptive_max_pool2d upsample_nearest2d _upsample_nearest_exact2d upsample_bilinear2d "
     "upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa constant_pad_nd "
     "reflection_pad2d replication_pad2d grid_sampler_2d pixel_shuffle pixel_unshuffle "
     "channel_shuffle", kAnyLayout},

    // Norms
    {"batch_norm native_batch_norm cudnn_batch_norm miopen_batch_norm _batch_norm_impl_index "
     "instance_norm", kUpdatesStatistics},
    {"_native_batch_norm_legit_no_training _batch_norm_no_update", kAnyLayout},
    {"cudnn_batch_norm* _thnn_fused_*", kCapturable},

    // Indexing and sorting
    {"scatter scatter_add scatter_reduce index_add index_copy embedding_dense_backward sort topk",
     kLibrary | kCapturable},
    {"index_put embedding_bag nonzero", kLibrary},
    {"scatter* index_add_ index_copy_ index_fill_", kCapturable},

    // Copies and new tensors
    {"cat clone copy", kCapturable | kAnyLayout},
    {"copy_ empty* rand* bernoulli native_dropout*", kCapturable},
    {"to type_as contiguous", kConversion},
    {"from_file", kOpensFile},

    // Views and sizes
    {"dropout type_as _unsafe_view unsafe_chunk unsafe_split unsafe_split_with_sizes", kAliases},
    {"to type_as expand_as view_as reshape_as", kFirstOperandOnly},
    {"detach detach_copy lift_fresh lift_fresh_copy", kMarker},
    {"as_strided view _unsafe_view alias detach diagonal sym_* _assert_scalar "
     "_assert_tensor_metadata", kMetadata},
    {"index nonzero masked_select unique* _unique* repeat_interleave bincount slice select "
     "_local_scalar_dense _assert_scalar sym_constrain_range*", kSizeBarrier},

    // Pointwise ops and reductions
    {"add_ sub_ mul_ div_ clamp_ clamp_min_ clamp_max_ masked_fill_ relu_ relu6_ leaky_relu_ elu_ "
     "gelu_ silu_ sigmoid_ tanh_ hardtanh_ hardsigmoid_ hardswish_ exp_ neg_ sqrt_ rsqrt_",
     kInPlace},
    {"eq ne lt le gt ge logical_and logical_or logical_xor logical_not isnan isinf isfinite "
     "isposinf isneginf isclose signbit any all argmax argmin count_nonzero size sym_size numel "
     "sym_numel empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full",
     kNoGradient},
    {"logical_and logical_or logical_xor clamp.Tensor copysign floor_divide heaviside logaddexp "
     "logaddexp2 xlogy special_xlog1py", kMistraced},

    // Errors
    {"mm addmm bmm baddbmm matmul linear mv addmv _addmm_activation convolution* "
     "_scaled_dot_product_* max_pool2d* avg_pool2d* _adaptive_avg_pool2d* randint view _unsafe_view",
     kAnyValues},

    // Distributed
    {"c10d::* _c10d_functional::* _c10d_functional_autograd::* _dtensor::*", kCollective},
    {"_c10d_functional::wait_tensor c10d_functional::wait_tensor", kAliases},
};
// clang-format on

// One name of a row, as what the targets that it covers start with.
struct Entry {
  std::string prefix;
  int facts;
};

std::string prefixOf(std::string name) {
  const size_t colons = name.find("::");
  name = colons == std::string::npos ? "aten." + name : name.replace(colons, 2, ".");
  return name.ends_with('*') ? name.substr(0, name.size() - 1) : name + '.';
}

const std::vector<Entry>& entries() {
  static const std::vector<Entry> all = [] {
    std::vector<Entry> found;
    for (const Row& row : kTable) {
      std::istringstream names(row.names);
      for (std::string name; names >> name;) found.push_back({prefixOf(name), row.facts});
    }
    return found;
  }();
  return all;
}

bool has(std::string_view target, Fact fact) {
  const std::string closed = std::string(target) + '.';
  return std::ranges::any_of(entries(), [&](const Entry& entry) {
    return (entry.facts & fact) != 0 && closed.starts_with(entry.prefix);
  });
}

}  // namespace

// An op has many spellings, such as conv2d and convolution, and its flag name covers them all.
const std::set<std::string>& libraryFlagNames() {
  static const std::set<std::string> names = [] {
    std::set<std::string> found;
    for (const Entry& entry : entries()) {
      if ((entry.facts & kLibrary) != 0) found.insert(flagNameOf(entry.prefix));
    }
    return found;
  }();
  return names;
}

bool isLibraryOp(std::string_view target) {
  return libraryFlagNames().contains(flagNameOf(target));
}

std::optional<std::string> outOfPlaceTwin(std::string_view target) {
  if (!has(target, kInPlace)) return std::nullopt;
  return std::string(target).erase(target.rfind('.') - 1, 1);
}

std::string inPlaceTwin(std::string_view target) {
  if (target.starts_with("aten._unsafe_index_put.")) return "aten.index_put_.default";
  return std::string(target).insert(target.rfind('.'), "_");
}

bool isMatmul(std::string_view target) { return has(target, kMatmul); }
bool isConversion(std::string_view target) { return has(target, kConversion); }
bool hasUndeclaredAlias(std::string_view target) { return has(target, kAliases); }
bool updatesRunningStatistics(std::string_view target) { return has(target, kUpdatesStatistics); }
bool isCollective(std::string_view target) { return has(target, kCollective); }
bool opensFile(std::string_view target) { return has(target, kOpensFile); }
bool acceptsAnyValues(std::string_view target) { return has(target, kAnyValues); }
bool definesOrChecksSize(std::string_view target) { return has(target, kSizeBarrier); }
bool isAutogradMarker(std::string_view target) { return has(target, kMarker); }
bool hasNoGradient(std::string_view target) { return has(target, kNoGradient); }
bool readsOnlyFirstOperand(std::string_view target) { return has(target, kFirstOperandOnly); }
bool acceptsAnyLayout(std::string_view target) { return has(target, kAnyLayout); }
bool isTracedWithWrongStrides(std::string_view target) { return has(target, kMistraced); }
bool hasUsefulOutOverload(std::string_view target) { return has(target, kOutOverload); }
bool isSafeToCapture(std::string_view target) { return has(target, kCapturable); }
bool takesSeedsOnHost(std::string_view target) { return has(target, kHostSeeds); }
bool enqueuesNothing(std::string_view target) { return has(target, kMetadata); }

}  // namespace gk
