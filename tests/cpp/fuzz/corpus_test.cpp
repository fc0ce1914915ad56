#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "fuzz/targets.h"

namespace gk::fuzz {
namespace {

// The corpus holds seeds, and every input on which a fuzzer once found a fault.
void replay(const std::string& folder, void (*target)(std::string_view)) {
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(GK_CORPUS "/" + folder)) {
    std::ifstream file(entry.path(), std::ios::binary);
    const std::string text(std::istreambuf_iterator<char>(file), {});
    EXPECT_NO_THROW(target(text)) << entry.path();
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST(Corpus, Graphs) { replay("graph", graph); }
TEST(Corpus, Transcriptions) { replay("transcription", transcription); }
TEST(Corpus, Manifests) { replay("manifest", manifest); }
TEST(Corpus, Flags) { replay("flags", flags); }

}  // namespace
}  // namespace gk::fuzz
