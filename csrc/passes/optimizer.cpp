#include "passes/optimizer.h"

#include <fstream>
#include <iomanip>

#include "ir/text.h"
#include "ir/verify.h"
#include "support/error.h"

namespace gk {
namespace {

using Change = std::optional<std::string>;

// Creating a folder claims its number, among threads and processes alike.
std::filesystem::path claimDumpFolder() {
  const std::filesystem::path root = std::filesystem::absolute("graph_kernel_dump");
  std::filesystem::create_directories(root);
  for (int number = 0;; ++number) {
    std::filesystem::path folder = root / str("graph_", number);
    if (std::filesystem::create_directory(folder)) return folder;
  }
}

// `round` returns the last pass to change the graph, and so does this.
Change repeat(Rounds rounds, const std::function<Change()>& round) {
  Change last = round();
  if (rounds == Rounds::One || !last) return last;
  for (int done = 1; done < kMaxRounds; ++done) {
    const Change change = round();
    if (!change) return last;
    last = change;
  }
  throw InternalError("pass ", *last, " still reports changes after ", kMaxRounds, " rounds");
}

}  // namespace

void Dump::write(const std::string& name, const std::string& text) {
  if (!enabled_) return;
  if (folder_.empty()) folder_ = claimDumpFolder();
  const auto path = folder_ / str(std::setfill('0'), std::setw(2), files_++, "_", name, ".txt");
  if (!(std::ofstream(path) << text << std::flush)) throw BadInput("cannot write ", path);
}

void Dump::write(const std::string& name, const Graph& graph) {
  if (enabled_) write(name, toText(graph));
}

Change PassManager::run(Graph& graph, const Options& options, Dump& dump) const {
  return repeat(rounds, [&] {
    Change last;
    for (const Pass& pass : passes) {
      if (!isPassEnabled(options, stage, pass.name, pass.enabled) || !pass.run(graph)) continue;
      const std::string name = stage + "." + pass.name;
      graph.removeDeadNodes();
      if (const auto defect = findDefect(graph)) {
        throw InternalError("pass ", name, " broke the graph: ", *defect);
      }
      dump.write(name, graph);
      last = name;
    }
    return last;
  });
}

GraphOptimizer::GraphOptimizer(Options options, Rounds rounds)
    : options_(std::move(options)), rounds_(rounds), dump_(options_.dumpAsText) {}

bool GraphOptimizer::run(Graph& graph) {
  dump_.write("input", graph);
  // A lone stage decides for itself how often to run.
  const Rounds rounds = managers_.size() == 1 ? Rounds::One : rounds_;
  const auto round = [&] {
    Change last;
    for (const PassManager& manager : managers_) {
      if (const Change change = manager.run(graph, options_, dump_)) last = change;
    }
    return last;
  };
  return repeat(rounds, round).has_value();
}

}  // namespace gk
