#pragma once

#include "codegen/cpu/threads.h"

namespace gk {

// PyTorch's threads, as many as torch.set_num_threads allows.
extern const cpu::ThreadPool kTorchThreads;

}  // namespace gk
