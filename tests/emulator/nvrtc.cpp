// NVRTC's functions, compiling for the host with the C++ compiler that built the tests.

#include <dlfcn.h>
#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "emulator/controls.h"

struct _nvrtcProgram {
  std::map<std::string, std::string> files;
  std::string log, image;
};

namespace {

namespace fs = std::filesystem;
using gk::emulator::controls;

std::string contentsOf(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

std::map<std::string, std::string> hostHeaders() {
  std::map<std::string, std::string> headers;
  for (const char* name : {"intrinsics.cuh", "services.h"})
    headers[name] = contentsOf(fs::path(GK_EMULATOR_DIR) / name);
  return headers;
}

std::vector<std::string> compilerCommand() {
  std::vector<std::string> command{GK_HOST_COMPILER,
                                   "-std=c++17",
                                   "-w",
                                   "-pipe",
                                   "-shared",
                                   "-fPIC",
                                   "-nostdlib",
                                   "-fno-exceptions",
                                   "-fvisibility=hidden",
                                   "-ffp-contract=off"};
  if (dlsym(RTLD_DEFAULT, "__asan_init") != nullptr) command.emplace_back("-fsanitize=address");
  return command;
}

bool succeeds(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT,
                                   S_IRUSR | S_IWUSR);
  pid_t child = 0;
  int status = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

nvrtcResult give(size_t* destination, size_t size) {
  *destination = size;
  return NVRTC_SUCCESS;
}

nvrtcResult give(char* destination, const std::string& bytes) {
  std::ranges::copy(bytes, destination);
  return NVRTC_SUCCESS;
}

}  // namespace

extern "C" {

// The version is part of the disk cache's keys, so it follows all that shapes the binaries.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  std::string recipe;
  for (const auto& [name, text] : hostHeaders()) recipe += text;
  for (const std::string& word : compilerCommand()) recipe += word;
  *major = 0;
  *minor = static_cast<int>(std::hash<std::string>()(recipe) >> 33);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "NVRTC_ERROR_COMPILATION"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  architectures[0] = 90;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int headerCount, const char* const* headers,
                               const char* const* names) {
  *program = new _nvrtcProgram{hostHeaders()};
  (*program)->files["kernel.cpp"] = source;
  for (int i = 0; i < headerCount; ++i) (*program)->files.try_emplace(names[i], headers[i]);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int /*optionCount*/,
                                const char* const* /*options*/) {
  while (controls().holdCompiles != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  ++controls().compiles;
  if (controls().failCompiles != 0)
    program->files["kernel.cpp"] = "#error the test asked for this\n";
  std::string name = fs::temp_directory_path() / "gk-nvrtc-XXXXXX";
  const fs::path folder = mkdtemp(name.data());
  for (const auto& [file, text] : program->files) std::ofstream(folder / file) << text;
  std::vector<std::string> command = compilerCommand();
  command.insert(command.end(), {folder / "kernel.cpp", "-o", folder / "kernel.so", "-lm"});
  const bool compiled = succeeds(std::move(command), folder / "log");
  program->log = contentsOf(folder / "log") + '\0';
  const std::string object = contentsOf(folder / "kernel.so");
  const auto bytes = static_cast<std::streamsize>(object.size());
  program->image = std::string(reinterpret_cast<const char*>(&bytes), sizeof(bytes)) + object;
  fs::remove_all(folder);
  return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return give(size, program->log.size());
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return give(log, program->log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return give(size, program->image.size());
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) { return give(image, program->image); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, size_t* /*size*/) {
  return NVRTC_ERROR_INVALID_PROGRAM;
}
nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* /*ptx*/) {
  return NVRTC_ERROR_INVALID_PROGRAM;
}

// PyTorch links to these two.
nvrtcResult nvrtcAddNameExpression(nvrtcProgram /*program*/, const char* const /*expression*/) {
  return NVRTC_ERROR_INVALID_PROGRAM;
}
nvrtcResult nvrtcGetLoweredName(nvrtcProgram /*program*/, const char* const /*expression*/,
                                const char** /*name*/) {
  return NVRTC_ERROR_INVALID_PROGRAM;
}

}  // extern "C"
