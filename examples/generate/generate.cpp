// Continues a text with the language model that save_model.py saved, always taking the best token.
//
//   generate MODEL PROMPT [TOKENS]
#include <torch_gk/load.h>

#include <ATen/ops/tensor.h>

#include <chrono>
#include <iostream>
#include <regex>
#include <unordered_map>

namespace {

using Tokens = std::vector<int64_t>;
using Clock = std::chrono::steady_clock;

// Byte-pair encoding, for a vocabulary that lists tokens in the order that they were merged in.
class Tokenizer {
 public:
  Tokenizer(const at::Tensor& text, const at::Tensor& ends) {
    const auto* bytes = static_cast<const char*>(text.const_data_ptr());
    int64_t start = 0;
    for (const int64_t end : std::span(ends.const_data_ptr<int64_t>(), ends.numel())) {
      TORCH_CHECK(start <= end && end <= text.numel(), "the vocabulary is damaged");
      spellings_.emplace_back(bytes + start, bytes + end);
      tokens_[spellings_.back()] = std::ssize(spellings_) - 1;
      start = end;
    }
  }

  const std::string& decode(int64_t token) const { return spellings_.at(token); }

  // Words end where SmolLM2's tokenizer ends them, if the text is ASCII.
  Tokens encode(const std::string& text) const {
    static const std::regex word(
        R"('(s|t|re|ve|m|ll|d)|\d| ?[A-Za-z]+| ?[^\sA-Za-z\d]+|\s+(?![^\s\d])|\s+)");
    Tokens tokens;
    for (std::sregex_iterator it(text.begin(), text.end(), word), end; it != end; ++it) {
      for (const std::string& piece : piecesOf(it->str())) tokens.push_back(tokens_.at(piece));
    }
    return tokens;
  }

 private:
  std::vector<std::string> piecesOf(const std::string& word) const {
    std::vector<std::string> pieces;
    for (const char byte : word) pieces.emplace_back(1, byte);
    while (true) {
      size_t best = 0;
      int64_t earliest = INT64_MAX;
      for (size_t i = 1; i < pieces.size(); ++i) {
        const auto merged = tokens_.find(pieces[i - 1] + pieces[i]);
        if (merged == tokens_.end() || merged->second >= earliest) continue;
        best = i;
        earliest = merged->second;
      }
      if (best == 0) return pieces;
      pieces[best - 1] += pieces[best];
      pieces.erase(pieces.begin() + std::ptrdiff_t(best));
    }
  }

  std::vector<std::string> spellings_;
  std::unordered_map<std::string, int64_t> tokens_;
};

// The program keeps the text so far in its KV cache.
int64_t bestAfter(const gk::LoadedProgram& model, const Tokens& tokens) {
  const char* method = tokens.size() == 1 ? "step" : "read";
  const at::Tensor scores = model.run(method, {at::tensor(tokens)}).at(0).toTensor();
  return scores.argmax().item<int64_t>();
}

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 3 && count != 4) {
    std::cerr << "usage: generate MODEL PROMPT [TOKENS]\n";
    return 2;
  }
  const int most = count == 4 ? std::stoi(arguments[3]) : 64;
  Clock::time_point start = Clock::now();
  const gk::LoadedProgram model = gk::load(arguments[1]);
  const std::vector<c10::IValue> vocabulary = model.run("vocabulary");
  const Tokenizer tokenizer(vocabulary.at(0).toTensor(), vocabulary.at(1).toTensor());
  const auto stop = vocabulary.at(2).toTensor().item<int64_t>();
  const Tokens prompt = tokenizer.encode(arguments[2]);
  TORCH_CHECK(!prompt.empty(), "the prompt is empty");

  int64_t token = bestAfter(model, prompt);
  const double wait = secondsSince(start);
  int written = 0;
  for (; written < most && token != stop; ++written) {
    std::cout << tokenizer.decode(token) << std::flush;
    token = bestAfter(model, {token});
    // The first step prepares its kernels and weights.
    if (written == 0) start = Clock::now();
  }
  std::cout << std::endl;
  std::cerr << prompt.size() << " tokens read; the first answer after " << wait << " s";
  if (written > 1) std::cerr << ", and then " << (written - 1) / secondsSince(start) << " a second";
  std::cerr << '\n';
  return 0;
} catch (const c10::Error& error) {
  std::cerr << error.msg() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
