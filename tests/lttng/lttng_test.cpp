// LTTng's own kernel modules record a host and its guest under KVM, and hvtrace answers from those traces.
#include <nlohmann/json.hpp>

#include "base/installation.hpp"
#include "base/text.hpp"
#include "files/scratch.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

class Lttng : public Scratch {
 protected:
  static std::string script(const std::string& name) { return HVTRACE_LTTNG_SCRIPTS "/" + name; }

  static Words guest_parts(const std::string& modules) {
    Words parts{"--kernel", "linux-image-amd64", "--module", "9p",
                "--module", "9pnet_virtio",      "--file",   script("record-guest") + "=/services/record"};
    const auto add = [&](const std::string& from, const std::string& to) {
      parts = parts + Words{"--file", from + "=" + to};
    };
    for (const char* part : {"/usr/bin/lttng", "/usr/bin/lttng-sessiond", "/usr/share/xml/lttng/session.xsd",
                             "/usr/lib/x86_64-linux-gnu/lttng/libexec/lttng-consumerd"})
      add(part, part);
    const std::string inside = "/lib/modules/" + list_folder(modules + "/lib/modules").at(0) + "/";
    for (const std::string& name : list_folder(modules + inside)) add(modules + inside + name, inside + name);
    return parts;
  }

  void record_pair() {
    const Finished made = run_and_capture({.command = {script("build-modules"), cache_folder()}}, 900s);
    ASSERT_EQ(made.status, 0) << made.errors;
    const std::string modules = trimmed(made.output);
    const TempFolder image;
    const GuestImage guest(image.path(), guest_parts(modules));
    const Finished recorded = in_a_rig(
        "Lttng",
        [&](const Rig& rig) {
          return rig.run_with_console_copy(script("record-pair") + " " + image.path() + " " + modules, 600s);
        },
        {}, {.qemu = {"-virtfs", "local,path=" + folder.path() + ",mount_tag=out,security_model=none"}});
    ASSERT_EQ(recorded.status, 0) << recorded.output << recorded.errors;
  }
};

TEST_F(Lttng, ReportAndWhyWorkOnAHostAndItsGuest) {
  NEEDS_PROGRAM("lttng");
  NEEDS_PROGRAM("babeltrace2");
  ASSERT_NO_FATAL_FAILURE(record_pair());
  const Trace trace = merge("-i host -i guest");
  for (const auto& [input, machine] : {std::pair("host", "outer"), std::pair("guest", "inner")}) {
    EXPECT_EQ(std::to_string(trace.status(machine + std::string("/kernel")).ledger.written) + "\n",
              output(std::string("babeltrace2 ") + input + " | wc -l"));
  }
  ASSERT_EQ(trace.catalog.vcpus().size(), 1U);
  EXPECT_EQ(trace.status("inner/kernel").clock_method, "vCPU run time");
  EXPECT_EQ(trace.find("outer/kvm:kvm_entry").at(0).tid, trace.catalog.vcpus()[0].thread);
  // A fitted clock may put an event outside its vCPU's run, but never by more than the event's bound.
  const auto placed = nlohmann::json::parse(output("hvtrace report t.hvt --json"))["guest_events"][0];
  EXPECT_GT(placed["checked"], 1000);
  EXPECT_EQ(placed["beyond_bound"], 0);
  EXPECT_LT(trace.status("inner/kernel").median_error, 1ms);

  const auto answer = nlohmann::json::parse(
      output("hvtrace why t.hvt --json --slowest 1 --slice 'inner/round=event:sys_exit_chdir..sys_enter_*'"));
  EXPECT_EQ(answer["causes"][0]["kind"], "preempted") << answer["verdict"];
  EXPECT_THAT(answer["causes"][0]["culprit"].get<std::string>(), HasSubstr("hog"));
}

}  // namespace
}  // namespace hvtrace::test
