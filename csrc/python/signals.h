#pragma once

namespace gk {

// Now and then, takes the GIL to run Python's pending signal handlers, and throws what they raise.
void checkSignals();

}  // namespace gk
