#include "incidents/incidents.hpp"

#include <future>
#include <map>
#include <numeric>
#include <thread>

#include "base/device_layers.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "file/trace_file.hpp"
#include "incidents/requests.hpp"

namespace hvtrace::test {
namespace {

using std::this_thread::sleep_for;

// A recording has typical requests before and after its incident.
constexpr Nanos kCalmBefore = 700ms;
constexpr Nanos kIncidentLength = 1200ms;
constexpr Nanos kCalmAfter = 300ms;
constexpr Nanos kSteadyLength = kCalmBefore + kIncidentLength + kCalmAfter;
constexpr Nanos kClientsPause = 20ms;
constexpr int kWeightOfAHog = 20;  // Against db1's 1.

// It computes for a few milliseconds, locks a row of its client's own, and commits to the disk.
constexpr const char* kUpdate =
    "UPDATE pgbench_branches SET bbalance = (SELECT count(abalance) FROM pgbench_accounts WHERE aid < 3000) "
    "WHERE bid = :client_id + 1";

// It takes 6 MB of new pages.
constexpr const char* kFillsPages = "SELECT octet_length(repeat(repeat(md5(random()::text), 128), 1500))";

const Words kQuerySlices{"--slice", std::string("db1/query=usdt:") + kPostgresPrograms +
                                        "/postgres:query__start..query__done sql=arg0:string"};
const Words kRequestSlices{"--slice", "db1/request=uprobe:/bin/actor:handle_request"};
const Words kSlowRequestsOfARun{"--slowest", std::to_string(kRequestsInARun / kSlowEvery)};

const TrueCause kHostHog{"preempted", "cruncher", "host"};
const TrueCause kLimitedDisk{"disk", "vda"};

std::string in_ms(Nanos time) { return std::to_string(time / 1ms); }

void run_queries(Site& site, int clients, const std::string& sql = kUpdate, Nanos pause = kClientsPause) {
  site.set_load(std::string("start-queries ") + kPostgresPrograms + " " + std::to_string(clients) + " " +
                in_ms(pause) + " \"" + sql + "\"");
}

void record_during(Site& site, const std::string& path, const Words& options,
                   const std::function<void()>& work) {
  IncidentRecording recording(path, site.db1_options() + options);
  work();
  recording.stop();
}

void record_incident(Site& site, const Trial& trial, const Words& options,
                     const std::function<void()>& plant) {
  record_during(site, trial.trace(), options, [&] {
    sleep_for(kCalmBefore);
    plant();
    sleep_for(kCalmAfter);
  });
}

void record_steadily(Site& site, const std::string& path, const Words& options) {
  record_during(site, path, options, [] { sleep_for(kSteadyLength); });
}

void hog_the_core(const Site& site, Nanos time = kIncidentLength, int weight = kWeightOfAHog) {
  must_succeed(site.among_guests(weight) + site.actor("cruncher") + Words{"spin", in_ms(time)});
}

// Causes on the host.

Truth disk_limit(Site& site, const Trial& trial) {
  // The one client's commits come 500 ms apart, and each takes all of that but the client's pause. The first
  // comes sooner, since QEMU allows a small burst.
  run_queries(site, 1);
  record_incident(site, trial, kQuerySlices, [&] {
    const Undo limit = site.limit_disk(2);
    sleep_for(2500ms);
  });
  // A commit whose pages lie apart on the disk makes two requests, and so has twice the planted time.
  return {.options = {"--slowest", "2", "--where", "dur < 750ms"},
          .causes = {kLimitedDisk},
          .delay = 500ms - kClientsPause};
}

Truth busy_disk(Site& site, const Trial& trial) {
  run_queries(site, 2);
  record_incident(site, trial, kQuerySlices, [&] {
    must_succeed(site.actor("backup") + Words{"flood", site.scratch_file(), in_ms(kIncidentLength)});
  });
  return {.causes = {{"disk", "backup", "host"}}};
}

Truth host_hog(Site& site, const Trial& trial) {
  run_queries(site, 2);
  record_incident(site, trial, kQuerySlices, [&] { hog_the_core(site); });
  return {.causes = {kHostHog}};
}

Truth vm_hog(Site& site, const Trial& trial) {
  run_queries(site, 2);
  record_incident(site, trial, kQuerySlices + site.web2_options(), [&] {
    site.web2_cgroup().set_weight(kWeightOfAHog);
    const Undo level([&] { site.web2_cgroup().set_weight(1); });
    site.in_web2("cruncher spin " + in_ms(kIncidentLength));
  });
  return {.causes = {{"preempted", "VM web2"}}};
}

Truth quota(Site& site, const Trial& trial) {
  run_queries(site, 2);
  const Cgroup& cgroup = site.db1_cgroup();
  const uint64_t before = cgroup.throttled_periods();
  record_incident(site, trial, kQuerySlices, [&] {
    cgroup.limit_cpu(10ms, 200ms);
    const Undo lift([&] { cgroup.limit_cpu(0ms, 200ms); });
    sleep_for(kIncidentLength);
  });
  if (cgroup.throttled_periods() == before) throw Error("db1 never reached its quota");
  return {.causes = {{"quota", cgroup.path()}}};
}

Truth paused(Site& site, const Trial& trial) {
  // Clients that never rest are all but certain to have a query under way.
  run_queries(site, 2, kUpdate, 0ms);
  Nanos length{};
  record_incident(site, trial, kQuerySlices, [&] {
    site.virsh({"suspend", "db1"});
    const Nanos start = absolute_now();
    sleep_for(800ms);
    site.virsh({"resume", "db1"});
    length = absolute_now() - start;
  });
  return {.options = {"--slowest", "1"}, .causes = {{"paused", "db1"}}, .delay = length};
}

// Causes in the guest.

Truth hold_rows(Site& site, const Trial& trial, Nanos held, const char* meanwhile, const char* kind) {
  run_queries(site, 2);
  std::string output;
  record_incident(site, trial, kQuerySlices, [&] {
    output = site.in_db1(std::string("hold-rows ") + kPostgresPrograms + " " + in_ms(held) + " " + meanwhile);
  });
  const auto holder = parse_integer<int32_t>(word_after(output, "holder"));
  if (!holder) throw Error("the lock's holder gave no pid: " + output);
  // The holder's own statement is a slow query too, which the filter leaves out.
  return {.options = {"--where", R"(args.sql ~ "*pgbench_accounts*")", "--slowest", "2"},
          .causes = {{.kind = kind, .culprit = "postgres", .machine = "db1", .via = Pid(*holder)}},
          .delay = held};
}

Truth row_lock(Site& site, const Trial& trial) { return hold_rows(site, trial, 600ms, "sleeping", "timer"); }

// After a second, a timer wakes each waiter to check for a deadlock.
Truth long_lock(Site& site, const Trial& trial) {
  return hold_rows(site, trial, 1500ms, "computing", "running");
}

Truth reclaim(Site& site, const Trial& trial) {
  // Past its cgroup's limit, a query must first compress other pages to make room.
  run_queries(site, 1, kFillsPages);
  // Its older pages stay with the cgroup that it comes from, so lowering the limit has little to reclaim.
  site.in_db1("for pid in $(pidof postgres); do echo $pid >/sys/fs/cgroup/database/cgroup.procs; done; true");
  record_incident(site, trial, kQuerySlices, [&] {
    const std::string limit = "/sys/fs/cgroup/database/memory.max";
    site.in_db1("echo 3M >" + limit + "; usleep " + std::to_string(kIncidentLength / 1us) + "; echo max >" +
                limit);
  });
  return {.causes = {{"memory", "reclaim", "db1"}}};
}

Truth memory_short(Site& site, const Trial& trial) {
  // A tmpfs leaves 70 MiB of the guest's memory free, and then grows on. All programs must compress pages to
  // get new ones.
  run_queries(site, 1, kFillsPages);
  const std::string filler = std::string(" ") + kPostgresPrograms + "/postgres";
  site.in_db1("mkdir -p /ballast && mount -t tmpfs -o size=200% ballast /ballast");
  const Undo release([&] { site.in_db1("umount -l /ballast"); });
  site.in_db1("echo 1 >/proc/sys/vm/drop_caches && fill-memory 70" + filler);
  record_incident(site, trial, kQuerySlices, [&] {
    site.in_db1("timeout 3 fill-memory 0" + filler + "; killall dd; rm /ballast/file");
  });
  const std::string log = site.in_db1("dmesg -c");
  if (log.find("Out of memory") != std::string::npos) throw Error("db1 ran out of memory altogether: " + log);
  return {.causes = {{"memory", "reclaim", "db1"}}};
}

Truth guest_hog(Site& site, const Trial& trial) {
  run_queries(site, 2);
  record_incident(site, trial, kQuerySlices, [&] {
    site.in_db1("renice -n -14 -p $$ && exec cruncher spin " + in_ms(kIncidentLength));
  });
  return {.causes = {{"cpu_wait", "cruncher", "db1"}}};
}

Truth slow_function(Site& site, const Trial& trial) {
  site.set_load("");
  record_during(site, trial.trace(), kRequestSlices + Words{"--profile"},
                [&] { site.in_db1("orders compute"); });
  return {.options = kSlowRequestsOfARun,
          .causes = {{"running", "orders", "db1", "rebuild_index"}},
          .delay = kSlowRequestDelay};
}

// Causes in what the guest calls on.

// Records db1's requests to a renderer that `place` puts on its cores. Returns what the renderer printed.
std::string record_rendering(
    Site& site, const Trial& trial, const Words& options, const Words& place, const char* slowness,
    const char* client = "ask", const std::function<void()>& before_requests = [] {}) {
  site.set_load("");
  std::string output;
  record_during(site, trial.trace(), options, [&] {
    // A program that was running already would join the recording only some time after its start.
    Background renderer(place + Words{built("tests/incident-renderer"), site.db1_port(), slowness},
                        DeviceLayers{.opencl = true}.environment());
    const auto is_ready = [&] { return renderer.output().find("ready") != std::string::npos; };
    eventually([&] { return is_ready() || renderer.process().wait(0s); }, 120s);
    if (!is_ready()) throw Error("the renderer did not start: " + renderer.output());
    before_requests();
    site.in_db1(std::string("cd /sys/class/virtio-ports && port=$(grep -lx ") + kDemoPort +
                " */name) && orders " + client + " /dev/${port%/name}");
    output = renderer.output();
  });
  return output;
}

Truth long_kernel(Site& site, const Trial& trial, const char* slowness) {
  const std::string output = record_rendering(site, trial, kRequestSlices, site.among_guests(1), slowness);
  std::vector<Nanos> times;
  for (const std::string_view line : split(output, "\n")) {
    if (const auto time = parse_integer<int64_t>(word_after(line, "denoise"))) times.emplace_back(*time);
  }
  if (times.empty()) throw Error("the renderer ran no slow kernel: " + output);
  return {.options = kSlowRequestsOfARun,
          .causes = {{"device", "denoise"}},
          .delay = std::accumulate(times.begin(), times.end(), Nanos{}) / std::ssize(times)};
}

Truth slow_kernel(Site& site, const Trial& trial) { return long_kernel(site, trial, "own"); }

Truth kernel_ahead(Site& site, const Trial& trial) {
  Truth truth = long_kernel(site, trial, "ahead");
  truth.verdict = "stood ahead in the queue";
  return truth;
}

// The device and its renderer have a core to themselves, and nothing to do while db1 cannot ask.
Truth starved_gpu(Site& site, const Trial& trial) {
  const Words neighbour = site.web2_options();
  site.web2_cgroup().set_weight(5 * kWeightOfAHog);
  const Undo level([&] { site.web2_cgroup().set_weight(1); });
  std::future<std::string> hog;
  record_rendering(site, trial, neighbour, {}, "none", "feed", [&] {
    hog = std::async(std::launch::async, [&] {
      sleep_for(kCalmBefore);
      return site.in_web2("cruncher spin " + in_ms(2s));
    });
  });
  hog.get();
  return {.options = {"--of", "device:idle", "--slowest", "3"},
          .causes = {{"preempted", "VM web2"}},
          .verdict = "stood idle because vCPU"};
}

Truth slow_server(Site& site, const Trial& trial) {
  site.set_load("");
  record_during(site, trial.trace(), kRequestSlices + site.web2_options(),
                [&] { site.in_db1(std::string("orders ask ") + Site::kWeb2Address); });
  return {
      .options = kSlowRequestsOfARun, .causes = {{"running", "pricing", "web2"}}, .delay = kSlowRequestDelay};
}

// Cases that tempt a wrong answer.

Truth nothing(Site& site, const Trial& trial) {
  run_queries(site, 2);
  const Words neighbour = site.web2_options();
  // On db1's core, even an idle emulator that is traced causes some of the delay, and so is no bystander.
  const Undo back = site.move_web2_off_the_core();
  // The busiest process of the host, but on another core.
  const Background bystander(site.actor("cruncher") + Words{"spin"});
  record_steadily(site, trial.trace(), kQuerySlices + neighbour);
  return {.innocent = {"cruncher", "web2"}};
}

Truth two_causes(Site& site, const Trial& trial) {
  // Commits come a second apart. The hog must take well under that from a query's computing, even on a slow
  // processor, or the limit would never be reached.
  run_queries(site, 1);
  record_incident(site, trial, kQuerySlices, [&] {
    const Undo limit = site.limit_disk(1);
    hog_the_core(site, 4 * kIncidentLength, 5);
  });
  return {.options = {"--slowest", "4"}, .causes = {kLimitedDisk, kHostHog}};
}

Truth steady_limit(Site& site, const Trial& trial) {
  run_queries(site, 2);
  const Undo limit = site.limit_disk(5);
  record_steadily(site, trial.trace(), kQuerySlices);
  return {.causes = {kLimitedDisk}, .verdict = "5 requests a second"};
}

Truth events_off(Site& site, const Trial& trial) {
  run_queries(site, 2);
  record_incident(site, trial, kQuerySlices + Words{"-e", "slice:*"}, [&] { hog_the_core(site); });
  return {.causes = {{"unknown"}}, .innocent = {"cruncher"}};
}

Truth events_lost(Site& site, const Trial& trial) {
  run_queries(site, 2);
  IncidentRecording recording(trial.trace(), site.db1_options() + kQuerySlices + Words{"--buffer", "1MiB"});
  sleep_for(kCalmBefore);
  {
    // With the recorder stopped, the host's buffer for the guests' core is full before the hog starts.
    recording.recorder().process().signal(SIGSTOP);
    const Undo resume([&] { recording.recorder().process().signal(SIGCONT); });
    must_succeed(site.on_guests_core() + site.actor("chatter") + Words{"chatter", "500"});
    hog_the_core(site);
  }
  sleep_for(kCalmAfter);
  recording.stop();
  const TraceFile file(trial.trace());
  const auto has_lost = [&](const SourceInfo& source) {
    return source.machine == kHostMachine && file.catalog().status(source.id).ledger.lost > 0;
  };
  if (std::ranges::none_of(file.catalog().sources(), has_lost)) throw Error("the host lost no events");
  return {.causes = {{"unknown"}}, .innocent = {"chatter"}};
}

Truth no_agent(Site& site, const Trial& trial) {
  run_queries(site, 2);
  IncidentRecording recording(trial.trace(), {"--vm", "db1=pid:" + std::to_string(raw(site.db1_pid()))});
  sleep_for(kCalmBefore);
  hog_the_core(site);
  sleep_for(kCalmAfter);
  recording.stop();
  return {.causes = {kHostHog}};
}

Truth baseline(Site& site, const Trial& trial) {
  // The query's own sleep is the most of its time in both traces. Only the good one shows that to be usual.
  run_queries(site, 2, "SELECT count(abalance), pg_sleep(0.4) FROM pgbench_accounts WHERE aid < 3000");
  record_steadily(site, trial.baseline(), kQuerySlices);
  record_during(site, trial.trace(), kQuerySlices, [&] { hog_the_core(site, kSteadyLength, 12); });
  return {.causes = {kHostHog}, .has_baseline = true};
}

Truth one_command(Site& site, const Trial& /*trial*/) {
  run_queries(site, 2);
  const Undo limit = site.limit_disk(5);
  return {.printed = must_succeed(Words{incident_hvtrace(), "why"} + site.db1_options() + Words{"-d", "5s"} +
                                  kQuerySlices)};
}

// On KVM, in a Rig. Twice emulated, PostgreSQL would spend most of the time in starting.

[[nodiscard]] Undo change_setting(const std::string& path, const std::string& value) {
  const std::string usual = read_line(path);
  write_setting(path, value);
  return Undo([=] { write_setting(path, usual); });
}

Truth kvm_hog(Site& site, const Trial& trial) {
  // With pauses between requests, the hog could take all its turns in those, and delay none.
  site.set_load("orders repeat rush");
  record_incident(site, trial, kRequestSlices, [&] { hog_the_core(site, 2s); });
  return {.options = {"--slowest", "2"}, .causes = {kHostHog}};
}

Truth kvm_disk_limit(Site& site, const Trial& trial) {
  site.set_load("orders repeat write");
  record_incident(site, trial, kRequestSlices, [&] {
    const Undo limit = site.limit_disk(1);
    sleep_for(3200ms);
  });
  return {.options = {"--slowest", "2"}, .causes = {kLimitedDisk}, .delay = 1s - kClientsPause};
}

uint64_t counter_in(const std::string& path, std::string_view label = "") {
  const std::string text =
      label.empty() ? read_line(path) : std::string(word_after(read_file(path).value_or(""), label));
  const auto count = parse_integer<uint64_t>(text);
  if (!count) throw Error("there is no count in " + path);
  return *count;
}

Truth kvm_halt_polling(Site& site, const Trial& trial) {
  // No sleep of the guest's is as long as this, so its vCPU's thread never leaves the core.
  const Undo restore =
      change_setting("/sys/module/kvm/parameters/halt_poll_ns", std::to_string(Nanos(20ms).count()));
  site.set_load("orders repeat sleep");
  // KVM polls a little longer after each halt that it could have polled through.
  sleep_for(1s);
  const std::string polled = "/sys/kernel/debug/kvm/halt_poll_success_ns";
  record_during(site, trial.trace(), kRequestSlices, [&] {
    const uint64_t before = counter_in(polled);
    sleep_for(3s);
    if (Nanos(counter_in(polled) - before) < kLeastHaltPolling) throw Error("KVM hardly polled");
  });
  return {.innocent = {"hlt", "HLT"}};
}

Truth kvm_paged_out(Site& site, const Trial& trial) {
  site.set_load("orders repeat read");
  const Cgroup& cgroup = site.db1_cgroup();
  const auto faults = [&] { return counter_in(cgroup.folder() + "/memory.stat", "pgmajfault"); };
  // The write fails, since some pages always stay.
  const auto page_out = [&] {
    write_file(cgroup.folder() + "/memory.reclaim", read_line(cgroup.folder() + "/memory.current"));
  };
  // What the guest never uses goes first, since that takes longer than a recording.
  if (counter_in(cgroup.folder() + "/memory.swap.current") == 0) page_out();
  // Smaller buffers are fewer pages for the guest to get back as the recording starts.
  record_incident(site, trial, kRequestSlices + Words{"--buffer", "1MiB"}, [&] {
    {
      // With no reading ahead, each page costs a wait for the disk.
      const Undo restore = change_setting("/proc/sys/vm/page-cluster", "0");
      const uint64_t before = faults();
      page_out();
      sleep_for(kIncidentLength);
      if (faults() < before + 100) throw Error("db1's memory was not paged out");
    }
    // The slow requests must end within the trace.
    const auto has_recovered = [&] {
      const uint64_t before = faults();
      sleep_for(300ms);
      return faults() < before + 5;
    };
    if (!eventually(has_recovered)) throw Error("db1 did not get its memory back");
  });
  return {.options = {"--slowest", "3"}, .causes = {{"memory", "db1", "host"}}};
}

}  // namespace

Incident incident_named(const std::string& name) {
  static const std::map<std::string, Incident> kIncidents{
      {"disk_limit", disk_limit},
      {"busy_disk", busy_disk},
      {"host_hog", host_hog},
      {"vm_hog", vm_hog},
      {"quota", quota},
      {"paused", paused},
      {"row_lock", row_lock},
      {"long_lock", long_lock},
      {"reclaim", reclaim},
      {"memory_short", memory_short},
      {"guest_hog", guest_hog},
      {"slow_function", slow_function},
      {"slow_kernel", slow_kernel},
      {"kernel_ahead", kernel_ahead},
      {"starved_gpu", starved_gpu},
      {"slow_server", slow_server},
      {"nothing", nothing},
      {"two_causes", two_causes},
      {"steady_limit", steady_limit},
      {"events_off", events_off},
      {"events_lost", events_lost},
      {"no_agent", no_agent},
      {"baseline", baseline},
      {"one_command", one_command},
      {"kvm_hog", kvm_hog},
      {"kvm_disk_limit", kvm_disk_limit},
      {"kvm_halt_polling", kvm_halt_polling},
      {"kvm_paged_out", kvm_paged_out},
  };
  const auto found = kIncidents.find(name);
  if (found == kIncidents.end()) throw Error("there is no incident '" + name + "'");
  return found->second;
}

}  // namespace hvtrace::test
