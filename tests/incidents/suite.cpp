#include "incidents/suite.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

constexpr Nanos kPlantingPatience = 1600s;

void build_incident_image(const TempFolder& folder, const Words& more) {
  const GuestImage image(folder.path(),
                         Words{"--file", guest_script("shell") + "=/services/shell", "--file",
                               built("tests/incident-actor") + "=/bin/actor", "--module", "virtio_blk"} +
                             more);
}

void plant_here(const Words& arguments) {
  const TempFolder image;
  Words needs = prepare_database(image / "disk");
  for (const std::string script : {"fill-memory", "hold-rows", "prepare-database", "start-queries"})
    needs = needs + Words{"--file", HVTRACE_INCIDENT_SCRIPTS "/" + script + "=/bin/" + script};
  for (const char* module : {"virtio_net", "zram", "lz4hc"}) needs = needs + Words{"--module", module};
  build_incident_image(image, needs);
  // The guest's disk must be on a real one, and /tmp may be memory.
  Child planter({.command = Words{built("tests/plant-incidents"), image.path()} + arguments,
                 .environment = {"TMPDIR=/var/tmp"},
                 .output = STDERR_FILENO});
  if (planter.wait(kPlantingPatience) != 0) throw Error("plant-incidents failed");
}

// A trial that was saved before a crash of the rig is not planted again, whether it had failed or not.
void plant_in_rig(const std::string& folder, const Words& arguments) {
  const TempFolder image;
  build_incident_image(image, {"--module", "ptp_kvm"});
  write_file(image / "swap", "");
  std::filesystem::resize_file(image / "swap", uintmax_t{1} << 30);
  // Emulated, a page fault takes a millisecond by itself. The swap disk must be slower, as a real one is.
  const RigOptions options{
      .image = {"--module", "virtio_blk"},
      .qemu = {"-drive", "if=virtio,format=raw,cache=unsafe,throttling.iops-read=200,file=" + image / "swap",
               "-virtfs", "local,path=" + folder + ",mount_tag=trials,security_model=none"}};
  std::string command = "HVTRACE_INCIDENT_PROGRAM=" + incident_hvtrace() +
                        " " HVTRACE_INCIDENT_SCRIPTS "/prepare-rig " + built("tests/plant-incidents") + " " +
                        image.path() + " /scratch/trials";
  for (const std::string& word : arguments) command += " " + word;
  const Finished planted = in_a_rig(
      "the incidents", [&](const Rig& rig) { return rig.run_with_console_copy(command, kPlantingPatience); },
      {}, options);
  if (planted.status != 0) throw Error("plant-incidents failed in the rig: " + planted.errors);
  std::fputs(planted.output.c_str(), stderr);
}

}  // namespace

IncidentSuite::IncidentSuite(IncidentHost host, const Words& incidents, int repeats) {
  const char* kept = std::getenv("HVTRACE_INCIDENT_TRACES");
  folder_ = std::filesystem::absolute(kept != nullptr ? kept : own_folder_.path());
  if (kept != nullptr && std::getenv("HVTRACE_INCIDENT_REPLAY") != nullptr) return;
  std::filesystem::create_directories(folder_);
  for (const std::string& incident : incidents) {
    for (int repeat = 1; repeat <= repeats; ++repeat) trial(incident, repeat).remove();
  }
  const Words arguments = Words{std::to_string(repeats)} + incidents;
  if (host == IncidentHost::kRig) {
    plant_in_rig(folder_, arguments);
  } else {
    plant_here(Words{folder_} + arguments);
  }
}

std::string missing_for_incidents(IncidentHost host) {
  Words programs{"qemu-system-x86_64", "busybox"};
  if (host == IncidentHost::kThisMachine)
    programs =
        programs + Words{"libvirtd", "virsh", "mkfs.ext4", std::string(kPostgresPrograms) + "/pgbench"};
  for (const std::string& program : programs) {
    if (!installed(program)) return program + " is not installed";
  }
  return "";
}

}  // namespace hvtrace::test
