// The metrics of a real guest, and a real Prometheus on loopback.
#include <arpa/inet.h>

#include <thread>

#include "fleet/fixture.hpp"
#include "fleet/hogged_guest.hpp"
#include "fleet/series.hpp"
#include "support/service.hpp"

namespace hvtrace::test {
namespace {

// One that was free a moment ago.
std::string loopback_address() {
  const Fd socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {::htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return "127.0.0.1:" + std::to_string(::ntohs(address.sin_port));
}

class RealMetrics : public FleetScratch {
 protected:
  void SetUp() override {
    NEEDS_KERNEL();
    NEEDS_PROGRAM("qemu-system-x86_64");
    NEEDS_TOOL(kPromtool);
    vm.emplace();
    service.emplace(Words{"--vm", vm->guest.address("db", true), "--metrics", folder / "hvtrace.prom",
                          "--metrics-every", "1s"});
  }
  double value_of(const std::string& name) const {
    return series_in(read_file(folder / "hvtrace.prom").value_or(""))[name];
  }

  std::optional<HoggedGuest> vm;
  std::optional<Service> service;
};

TEST_F(RealMetrics, ShowADiskLimitAPauseAndAHog) {
  const std::string requests = R"(hvtrace_disk_request_seconds_count{vm="db",side=")";
  const std::string quick = R"(hvtrace_disk_request_seconds_bucket{vm="db",side="guest",le="0.1"})";
  vm->limit_disk(4);
  ASSERT_TRUE(vm->read_disk());
  EXPECT_TRUE(eventually([&] { return value_of(requests + "guest\"}") - value_of(quick) >= 2; }));
  EXPECT_GT(value_of(R"(hvtrace_clock_bound_seconds{vm="db"})") +
                value_of(R"(hvtrace_vm_state{vm="db",state="recording"})"),
            1);

  vm->guest.qmp("stop");
  EXPECT_TRUE(eventually(
      [&] { return value_of(R"(hvtrace_vcpu_seconds_total{vm="db",vcpu="0",state="paused"})") > 1; }));
  EXPECT_EQ(value_of(R"(hvtrace_vm_state{vm="db",state="paused"})"), 1);
  vm->guest.qmp("cont");
  EXPECT_TRUE(eventually([&] { return value_of(R"(hvtrace_clock_breaks_total{vm="db"})") >= 1; }));

  vm->start_hog();
  EXPECT_TRUE(eventually([&] {
    return value_of(R"(hvtrace_vcpu_taken_seconds_total{vm="db",kind="process",thief="cruncher"})") > 1;
  }));
  output(tool(kPromtool) + " check metrics <hvtrace.prom");
}

TEST_F(RealMetrics, PrometheusFiresTheShippedAlertsForAHog) {
  const std::string exporter = loopback_address();
  const Background node_exporter({tool("prometheus/usr/bin/prometheus-node-exporter"),
                                  "--web.listen-address=" + exporter, "--collector.disable-defaults",
                                  "--collector.textfile", "--collector.textfile.directory=" + folder.path()});
  put("prometheus.yml", "global: {scrape_interval: 2s, evaluation_interval: 2s}\nrule_files: ['" +
                            in_checkout("fleet/alerts.yml") +
                            "']\nscrape_configs: [{job_name: node, static_configs: [{targets: ['" + exporter +
                            "']}]}]\n");
  const std::string server = loopback_address();
  const Background prometheus({tool("prometheus/usr/bin/prometheus"), "--web.listen-address=" + server,
                               "--config.file=" + folder / "prometheus.yml",
                               "--storage.tsdb.path=" + folder / "data"});
  const auto ask = [&](const std::string& query) {
    return run({tool(kPromtool), "query", "instant", "http://" + server, query}).output;
  };
  ASSERT_TRUE(eventually([&] {
    return ask("count_over_time(hvtrace_vcpu_seconds_total[1m]) > 4").find("vm=\"db\"") != std::string::npos;
  })) << prometheus.output()
      << node_exporter.output();
  EXPECT_THAT(ask("node_textfile_scrape_error"), HasSubstr("=> 0 "));
  EXPECT_THAT(ask("ALERTS"), Not(HasSubstr("Hvtrace")));

  vm->start_hog();
  const auto fires = [&](const std::string& labels) {
    return ask("ALERTS{alertstate='firing',vm='db'," + labels + "}").find("=> 1") != std::string::npos;
  };
  EXPECT_TRUE(eventually(
      [&] {
        std::this_thread::sleep_for(2s);
        return fires("alertname='HvtraceVcpuStarved'") &&
               fires("alertname='HvtraceNoisyNeighbour',thief='cruncher'");
      },
      5min))
      << ask("ALERTS");
}

}  // namespace
}  // namespace hvtrace::test
