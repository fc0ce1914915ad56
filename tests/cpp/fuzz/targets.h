#pragma once

#include <string_view>

#include "ir/text.h"
#include "manifest/manifest.h"
#include "options/flags.h"
#include "passes/op_names.h"
#include "regions/format.h"
#include "support/error.h"

// What each parser promises for any text: it throws BadInput, or gives something that it can write
// and read back. libFuzzer runs these, and so does a test on the corpus.
namespace gk::fuzz {

template <typename Read, typename Write>
void checkRoundTrip(std::string_view text, Read read, Write write) {
  std::string written;
  try {
    written = write(read(text));
  } catch (const BadInput&) {
    return;
  }
  const std::string rewritten = write(read(written));
  if (rewritten != written) throw InternalError("wrote\n", written, "\nand then\n", rewritten);
}

inline void graph(std::string_view text) {
  checkRoundTrip(
      text, [](std::string_view t) { return parseGraph(t); },
      [](const Graph& parsed) { return toText(parsed); });
}

inline void transcription(std::string_view text) {
  checkRoundTrip(text, readTranscription, writeTranscription);
}

// Nothing in C++ writes one, so this walks what it read.
inline void manifest(std::string_view text) {
  try {
    for (const Manifest::Method& method : parseManifest(text).methods)
      method.convention.results.paths(join(method.convention.argumentNames()).substr(0, 8));
  } catch (const BadInput&) {
    return;
  }
}

inline void flags(std::string_view text) {
  checkRoundTrip(
      text, [](std::string_view t) { return parseOptions(splitFlags(t), resolveOpName); },
      [](const Options& options) { return toText(options); });
}

}  // namespace gk::fuzz
