#include "emulator/controls.h"

#include <map>
#include <string_view>

namespace gk::emulator {

Controls& controls() {
  static Controls instance;
  return instance;
}

// Null for an unknown name.
extern "C" Controls::Number* gkEmulatorControl(const char* name) {
  static const std::map<std::string_view, Controls::Number Controls::*> kNumbers{
      {"fail_compiles", &Controls::failCompiles},
      {"hold_compiles", &Controls::holdCompiles},
      {"free_bytes", &Controls::freeBytes},
      {"fault", &Controls::fault},
      {"launches", &Controls::launches},
      {"waits", &Controls::waits},
      {"captures", &Controls::captures},
      {"replays", &Controls::replays},
      {"graphs_destroyed", &Controls::graphsDestroyed},
      {"graphs_destroyed_in_flight", &Controls::graphsDestroyedInFlight},
      {"last_stream", &Controls::lastStream}};
  const auto found = kNumbers.find(name);
  return found == kNumbers.end() ? nullptr : &(controls().*found->second);
}

}  // namespace gk::emulator
