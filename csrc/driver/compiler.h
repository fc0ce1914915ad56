#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

#include "driver/library.h"

namespace gk::cuda {

// NVRTC, loaded at run time. Any number of threads may compile at once.
class Compiler {
 public:
  struct Result {
    // What the driver loads: a cubin or, for a GPU newer than this NVRTC, PTX.
    std::string image;
    std::string log;
  };

  explicit Compiler(Library nvrtc);

  const std::string& version() const { return version_; }
  std::vector<std::string> optionsFor(int architecture, bool fastMath) const;
  // Throws Unsupported, with the log.
  Result compile(const std::string& source, const std::vector<std::string>& options) const;

 private:
  void check(nvrtcResult result) const;

  Library library;
  GK_IMPORT(getVersion, nvrtcVersion);
  GK_IMPORT(getErrorString, nvrtcGetErrorString);
  GK_IMPORT(countArchitectures, nvrtcGetNumSupportedArchs);
  GK_IMPORT(getArchitectures, nvrtcGetSupportedArchs);
  GK_IMPORT(createProgram, nvrtcCreateProgram);
  GK_IMPORT(destroyProgram, nvrtcDestroyProgram);
  GK_IMPORT(compileProgram, nvrtcCompileProgram);
  GK_IMPORT(getLogSize, nvrtcGetProgramLogSize);
  GK_IMPORT(getLog, nvrtcGetProgramLog);
  GK_IMPORT(getCubinSize, nvrtcGetCUBINSize);
  GK_IMPORT(getCubin, nvrtcGetCUBIN);
  GK_IMPORT(getPtxSize, nvrtcGetPTXSize);
  GK_IMPORT(getPtx, nvrtcGetPTX);

  std::string version_;
  // In ascending order.
  std::vector<int> architectures_;
};

}  // namespace gk::cuda
