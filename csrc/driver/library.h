#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gk::cuda {

// A shared library, open for the rest of the process.
class Library {
 public:
  // Prefers a name that the process has already loaded. Throws Unsupported if none opens.
  explicit Library(const std::vector<std::string>& names);

  // Throws Unsupported if it is missing.
  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address(symbol));
  }

  std::filesystem::path folder() const;

 private:
  void* address(const char* symbol) const;

  void* handle_ = nullptr;
};

// Declares a member that points to `function` in a Library called `library`. NVIDIA's headers
// rename many functions by macro to their current version, and the symbol looked up follows that.
#define GK_STRING(name) #name
#define GK_IMPORT(member, function) \
  decltype(::function)* const member = library.find<decltype(::function)>(GK_STRING(function))

}  // namespace gk::cuda
