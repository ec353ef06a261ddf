// plant-incidents IMAGE FOLDER REPEATS INCIDENT...: boots the site once, and leaves a trial of each repeat of
// each incident in FOLDER. Those that are there already are left alone. suite.cpp runs it, here or in a Rig.
#include <span>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "incidents/incidents.hpp"

namespace hvtrace::test {
namespace {

void run_step(const std::string& name, const std::function<void()>& step) {
  const Nanos start = absolute_now();
  step();
  std::fprintf(stderr, "%s: %s\n", name.c_str(), format_duration(absolute_now() - start).c_str());
}

void plant_all(const Words& arguments) {
  if (arguments.size() < 4) throw UsageError("usage: plant-incidents IMAGE FOLDER REPEATS INCIDENT...");
  const int repeats = std::stoi(arguments[2]);
  std::optional<Site> site;
  run_step("booting", [&] { site.emplace(arguments[0]); });
  for (const std::string& name : std::span(arguments).subspan(3)) {
    const Incident incident = incident_named(name);
    run_step(name, [&] {
      for (int repeat = 1; repeat <= repeats; ++repeat) {
        const Trial trial(arguments[1], name, repeat);
        if (trial.is_planted()) continue;
        trial.remove();
        try {
          trial.save(incident(*site, trial));
        } catch (const Error& error) {
          trial.save({.failure = error.what()});
        }
      }
    });
  }
}

}  // namespace
}  // namespace hvtrace::test

int main(int argc, char** argv) {
  try {
    hvtrace::test::plant_all({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "plant-incidents: %s\n", error.what());
    return 1;
  }
}
