// Each incident is planted once, and `hvtrace why` must name it. A test has the name of its incident in
// incidents.cpp. The first test of a suite has all the chosen ones planted, since they share their guests.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "incidents/suite.hpp"
#include "support/needs.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;
using testing::Not;

template <IncidentHost Host>
class PlantedIncident : public testing::Test {
 protected:
  void SetUp() override {
    const std::string missing = missing_for_incidents(Host);
    NEEDS(missing.empty(), missing);
    if (Host == IncidentHost::kThisMachine) NEEDS_KERNEL();
    if (!std::exchange(attempted_, true)) suite_.emplace(Host, chosen_incidents(), 1);
    ASSERT_TRUE(suite_) << "the guests did not start; see the suite's first test";
  }
  static void TearDownTestSuite() {
    suite_.reset();
    attempted_ = false;
  }

  static Trial trial() {
    return suite_->trial(testing::UnitTest::GetInstance()->current_test_info()->name());
  }

  static void expect_right_answer() {
    const Judgement judgement = trial().judge();
    EXPECT_TRUE(judgement.mistakes.empty()) << judgement.mistakes;
    if (judgement.error) std::printf("%+.1f%% against the planted time\n", 100 * *judgement.error);
  }

 private:
  static Words chosen_incidents() {
    const testing::TestSuite& tests = *testing::UnitTest::GetInstance()->current_test_suite();
    Words names;
    for (int i = 0; i < tests.total_test_count(); ++i) {
      if (tests.GetTestInfo(i)->should_run()) names.emplace_back(tests.GetTestInfo(i)->name());
    }
    return names;
  }

  static inline bool attempted_ = false;
  static inline std::optional<IncidentSuite> suite_;
};

using Incident = PlantedIncident<IncidentHost::kThisMachine>;
using IncidentOnKvm = PlantedIncident<IncidentHost::kRig>;

nlohmann::json json_from(const Words& command) {
  const Finished finished = run(command + Words{"--json"});
  EXPECT_EQ(finished.status, 0) << finished.errors;
  return nlohmann::json::parse(finished.output);
}

TEST_F(Incident, disk_limit) { expect_right_answer(); }
TEST_F(Incident, two_causes) { expect_right_answer(); }
TEST_F(Incident, busy_disk) { expect_right_answer(); }
TEST_F(Incident, host_hog) { expect_right_answer(); }
TEST_F(Incident, quota) { expect_right_answer(); }
TEST_F(Incident, row_lock) { expect_right_answer(); }
TEST_F(Incident, long_lock) { expect_right_answer(); }
TEST_F(Incident, guest_hog) { expect_right_answer(); }
TEST_F(Incident, steady_limit) { expect_right_answer(); }
TEST_F(Incident, events_off) { expect_right_answer(); }
TEST_F(Incident, events_lost) { expect_right_answer(); }
TEST_F(Incident, no_agent) { expect_right_answer(); }

TEST_F(Incident, one_command) {
  const std::string printed = trial().truth().printed;
  const std::string first_line = printed.substr(0, printed.find('\n'));
  EXPECT_THAT(first_line, HasSubstr("vda")) << printed;
  EXPECT_THAT(first_line, HasSubstr("5 requests a second")) << printed;
}

TEST_F(Incident, vm_hog) { expect_right_answer(); }
TEST_F(Incident, nothing) { expect_right_answer(); }
TEST_F(Incident, paused) { expect_right_answer(); }
TEST_F(Incident, baseline) { expect_right_answer(); }
TEST_F(Incident, slow_function) { expect_right_answer(); }
TEST_F(Incident, slow_kernel) { expect_right_answer(); }
TEST_F(Incident, kernel_ahead) { expect_right_answer(); }
TEST_F(Incident, starved_gpu) { expect_right_answer(); }
TEST_F(Incident, slow_server) { expect_right_answer(); }
TEST_F(Incident, reclaim) { expect_right_answer(); }
TEST_F(Incident, memory_short) { expect_right_answer(); }

TEST_F(IncidentOnKvm, kvm_hog) { expect_right_answer(); }
TEST_F(IncidentOnKvm, kvm_disk_limit) { expect_right_answer(); }

TEST_F(IncidentOnKvm, kvm_halt_polling) {
  expect_right_answer();
  // Every request sleeps through a halt, so polling that counted as work would show in a typical one.
  const nlohmann::json answer = json_from(trial().why_command());
  EXPECT_EQ(answer.at("typical").at(0).at("kind"), "timer") << answer.at("typical");
  for (const char* list : {"causes", "typical"}) EXPECT_THAT(answer.at(list).dump(), Not(HasSubstr("hlt")));

  const nlohmann::json report = json_from({incident_hvtrace(), "report", trial().trace()});
  const nlohmann::json& vcpu = report.at("vcpus").at(0);
  const nlohmann::json& exits = report.at("exits");
  // The planter has checked that KVM polled for longer than this.
  EXPECT_GT(vcpu.at("idle_ns"), kLeastHaltPolling.count()) << vcpu;
  EXPECT_NE(exits.at(0).at("reason"), "hlt") << exits;
}

TEST_F(IncidentOnKvm, kvm_paged_out) { expect_right_answer(); }

}  // namespace
}  // namespace hvtrace::test
