// A service for each test, and ways to drive it as a user would.
#pragma once

#include <gmock/gmock.h>

#include "base/text.hpp"
#include "support/needs.hpp"
#include "support/service.hpp"
#include "support/simulated_guests.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

inline constexpr uint64_t kMemoryBudget = uint64_t{256} << 20;

class ServiceTest : public testing::Test {
 protected:
  void serve(const Words& options = {}) { service.emplace(options); }
  std::string path(const std::string& name) const { return service->folder() / name; }
  // Returns all that it printed.
  std::string succeed(const Words& arguments) const {
    const Finished finished = service->hvtrace(arguments);
    EXPECT_EQ(finished.status, 0) << arguments.front() << ": " << finished.errors;
    return finished.output + finished.errors;
  }
  std::string fail(const Words& arguments, int status = 1) const {
    const Finished finished = service->hvtrace(arguments);
    EXPECT_EQ(finished.status, status) << arguments.front() << ": " << finished.errors;
    return finished.errors;
  }
  static Words app(const std::string& scene, int count) {
    return {built("tests/traced-app"), scene, std::to_string(count)};
  }
  void run_app(const std::string& scene, int count) const {
    EXPECT_EQ(run(app(scene, count), service->environment()).status, 0);
  }
  Background ticking() const { return Background(app("steady", 200'000), service->environment()); }
  Trace open(const std::string& name) const {
    Trace trace(path(name));
    EXPECT_TRUE(trace.complete) << name;
    EXPECT_EQ(trace.inconsistencies(), "") << name;
    return trace;
  }
  Trace snapshot(const std::string& session) const {
    succeed({"snapshot", session, "-o", "snapshot.hvt"});
    return open("snapshot.hvt");
  }
  bool comes_to_hold(const std::string& session, const std::string& pattern, size_t count = 1) const {
    return eventually([&] { return snapshot(session).find(pattern).size() >= count; });
  }
  bool status_shows(const std::string& regex) const {
    return eventually([&] { return testing::Matches(ContainsRegex(regex))(succeed({"status"})); });
  }
  pid_t keeper_of(const std::string& session) const {
    return std::stoi(std::string(split(status_line(session), " ").at(4)));
  }
  static bool has_no_gap(const std::vector<Record>& ticks) {
    const auto breaks = [](const Record& a, const Record& b) {
      return b.numbers.at("i") != a.numbers.at("i") + 1;
    };
    return !ticks.empty() && std::adjacent_find(ticks.begin(), ticks.end(), breaks) == ticks.end();
  }

  std::optional<SimulatedGuests> guests;
  std::optional<Service> service;

 private:
  std::string status_line(const std::string& session) const {
    const std::string status = succeed({"status"});
    return status.substr(status.find("\n" + session + " ") + 1);
  }
};

}  // namespace hvtrace::test
