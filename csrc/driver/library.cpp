#include "driver/library.h"

#include <dlfcn.h>
#include <link.h>

#include "support/error.h"

namespace gk::cuda {

Library::Library(const std::vector<std::string>& names) {
  for (const int flags : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW}) {
    for (const std::string& name : names) {
      handle_ = dlopen(name.c_str(), flags);
      if (handle_ != nullptr) return;
    }
  }
  throw Unsupported("cannot load ", join(names, " or "), ": ", dlerror());
}

std::filesystem::path Library::folder() const {
  const link_map* loaded = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, &loaded) != 0) return {};
  return std::filesystem::path(loaded->l_name).parent_path();
}

void* Library::address(const char* symbol) const {
  void* found = dlsym(handle_, symbol);
  if (found == nullptr) throw Unsupported("this version of CUDA lacks ", symbol);
  return found;
}

}  // namespace gk::cuda
