#include "shim/core/step_clock.h"

#include <fcntl.h>
#include <unistd.h>

#include <string_view>

namespace stallwatch::shim {

void PrepareStepClock() {
  const int file =
      open("/sys/devices/system/clocksource/clocksource0/current_clocksource", O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  char name[8];
  const ssize_t size = read(file, name, sizeof(name));
  close(file);
  ProcessorTicks::are_trusted = size > 0 && std::string_view(name, size) == "tsc\n";
}

}  // namespace stallwatch::shim
