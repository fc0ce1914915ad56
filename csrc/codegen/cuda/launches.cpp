#include "codegen/cuda/launches.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>

#include "support/error.h"

namespace gk::cuda {
namespace {

// Every driver takes this much. Those from CUDA 12.1 on take the larger limit.
constexpr int kSharedArgumentBytes = 4096;
constexpr int kMaxArgumentBytes = 32764;
// Compile time grows faster than the source.
constexpr size_t kSharedSourceBytes = size_t{64} * 1024;
constexpr int64_t kMaxBlocks = std::numeric_limits<int>::max();

std::string preamble(bool registersFirst) {
  return text(registersFirst ? "#define GK_REGISTERS_FIRST\n" : "", "#include \"gk.cuh\"\n");
}

// Jobs with one source, which take turns at one copy of it.
struct Family {
  const RoutineCode* code;
  int first, count;
};

std::vector<Family> familiesOf(std::span<const Job> jobs) {
  std::vector<Family> families;
  for (int i = 0; i < std::ssize(jobs); ++i) {
    if (families.empty() || families.back().code->source != jobs[i].code->source) {
      families.push_back({jobs[i].code.get(), i, 0});
    }
    ++families.back().count;
  }
  return families;
}

std::string sharedSource(const std::string& name, std::span<const Job> jobs) {
  const std::vector<Family> families = familiesOf(jobs);
  Writer out;
  out.line(
      preamble(std::ranges::any_of(jobs, [](const Job& job) { return job.code->registersFirst; })));
  for (size_t i = 0; i < families.size(); ++i) {
    out.line("namespace nest", i, " {\n", families[i].code->source, "}\n");
  }
  out.line("struct Arguments {");
  for (size_t i = 0; i < families.size(); ++i) {
    out.line("  nest", i, "::Arguments nests", i, "[", families[i].count, "];");
  }
  out.line("  int firstBlocks[", jobs.size(), "];\n};\n");
  out.block(text("GK_KERNEL(", name, ", ", jobs.front().code->threads, ", Arguments, p)"), [&] {
    out.line("const int owner = gk::ownerOf(gk::hardware::block(), p.firstBlocks);");
    out.line("const int block = gk::hardware::block() - p.firstBlocks[owner];");
    for (size_t i = 0; i < families.size(); ++i) {
      const auto [code, first, count] = families[i];
      out.line("if (owner < ", first + count, ") return nest", i, "::run(p.nests", i, "[",
               count == 1 ? "0" : text("owner - ", first), "], block);");
    }
  });
  return out.code();
}

GridLaunch launchOf(const std::string& name, std::span<const Job> jobs) {
  GridLaunch launch{.source = jobs.size() == 1 ? kernelSource(name, *jobs.front().code)
                                               : sharedSource(name, jobs),
                    .name = name,
                    .threads = jobs.front().piece.tiling.threads};
  std::vector<int> firstBlocks;
  for (const Job& job : jobs) {
    auto position = static_cast<int>(launch.arguments.size());
    for (const Address& address : job.addresses) {
      launch.patches.push_back({position, address});
      position += Arguments::kOperandBytes;
    }
    job.code->arguments.append(job.piece, launch.arguments);
    if (job.piece.blocks() > kMaxBlocks)
      throw Unsupported(name, " needs more blocks than a grid has");
    firstBlocks.push_back(launch.blocks);
    launch.blocks += static_cast<int>(job.piece.blocks());
    launch.sharedBytes = std::max(launch.sharedBytes, job.code->sharedBytes(job.piece));
  }
  if (jobs.size() > 1) {
    const size_t position = launch.arguments.size(), bytes = firstBlocks.size() * sizeof(int);
    launch.arguments.resize(
        roundUp(static_cast<int64_t>(position + bytes), Arguments::kOperandBytes));
    std::memcpy(&launch.arguments[position], firstBlocks.data(), bytes);
  }
  if (launch.arguments.size() > kMaxArgumentBytes)
    throw Unsupported(name, " has more arguments than a CUDA kernel takes");
  return launch;
}

// How many jobs from the front fit one launch.
size_t fittingJobs(std::span<const Job> jobs) {
  int argumentBytes = sizeof(int);
  size_t sourceBytes = 0;
  int64_t blocks = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Job& job = jobs[i];
    argumentBytes += job.code->arguments.bytes() + static_cast<int>(sizeof(int));
    blocks += job.piece.blocks();
    if (i == 0 || job.code->source != jobs[i - 1].code->source)
      sourceBytes += job.code->source.size();
    const bool fits = job.piece.tiling.threads == jobs.front().piece.tiling.threads &&
                      argumentBytes <= kSharedArgumentBytes && sourceBytes <= kSharedSourceBytes &&
                      blocks <= kMaxBlocks;
    if (!fits) return std::max<size_t>(i, 1);
  }
  return jobs.size();
}

}  // namespace

std::string kernelSource(const std::string& name, const RoutineCode& code) {
  return text(preamble(code.registersFirst), "\n", code.source, "\nGK_KERNEL(", name, ", ",
              code.threads, ", Arguments, p) { run(p, gk::hardware::block()); }\n");
}

std::vector<GridLaunch> packLaunches(const std::string& name, std::vector<Job> jobs) {
  std::ranges::stable_sort(jobs, {}, [](const Job& job) {
    return std::tie(job.piece.tiling.threads, job.code->source);
  });
  std::vector<GridLaunch> launches;
  for (std::span<const Job> rest = jobs; !rest.empty();) {
    const size_t count = fittingJobs(rest);
    launches.push_back(launchOf(name, rest.first(count)));
    rest = rest.subspan(count);
  }
  return launches;
}

}  // namespace gk::cuda
