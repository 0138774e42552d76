// The engine's messages in the host's own log. A C++ host uses the same header, with any compiler
// and standard library.

#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "example.h"

int main() {
  std::vector<std::string> log;
  GrEngineOptions options = {sizeof options};
  options.log_level = GR_LOG_DEBUG;
  options.log_user = &log;
  options.log = [](void* user, int32_t level, const char* message) {
    const std::string prefix = level == GR_LOG_DEBUG ? "debug: " : "warning: ";
    static_cast<std::vector<std::string>*>(user)->push_back(prefix + message);
  };

  GrEngine* created = nullptr;
  Check(GrEngineCreate(&options, &created));
  const std::unique_ptr<GrEngine, void (*)(GrEngine*)> engine(created, GrEngineFree);
  RunSmallGraph(engine.get(), "cpu");
  for (const std::string& line : log) std::cout << line << '\n';
}
