#pragma once

#include <pybind11/pybind11.h>

#include "runtime/program.h"

// All that needs PyTorch's Python headers.
namespace gk {

c10::IValue fromPython(pybind11::handle object);
pybind11::object toPython(const c10::IValue& value);

void logUnfusedRun(const Program& program, bool isFirst);

// A program as AOTAutograd calls it. `constants` are its last inputs on every call.
class BoxedProgram {
 public:
  BoxedProgram(const std::string& transcription, const Options& options, pybind11::list constants);

  // Empties `inputs`, so that the program can free them, and runs without the GIL.
  pybind11::list operator()(const pybind11::list& inputs) const;

  const Program& program() const { return *program_; }

 private:
  std::unique_ptr<const Program> program_;
  pybind11::list constants_;
};

// Tells frozen weights that these tensors have been written.
void noteWrites(const pybind11::list& tensors);

}  // namespace gk
