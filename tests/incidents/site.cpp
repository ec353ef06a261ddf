#include "incidents/site.hpp"

#include <sched.h>
#include <sys/socket.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/unix_socket.hpp"
#include "incidents/trial.hpp"

namespace hvtrace::test {
namespace {

constexpr int kWeightOfTheSite = 100;
constexpr const char* kGuestArguments = "mitigations=off noautogroup transparent_hugepage=never";
constexpr const char* kNameActors = "for name in cruncher orders pricing; do ln -s actor /bin/$name; done";

// Takes the last of this process's cores from it and from its later children, unless it has only that one.
std::string set_core_aside() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0) throw_errno("cannot read this process's cores");
  size_t last = CPU_SETSIZE - 1;
  while (!CPU_ISSET(last, &cores)) --last;
  CPU_CLR(last, &cores);
  if (CPU_COUNT(&cores) > 0 && ::sched_setaffinity(0, sizeof cores, &cores) != 0)
    throw_errno("cannot leave a core to the guests");
  return std::to_string(last);
}

// One end of the cable between the two guests.
Words network_card(const std::string& socket, bool is_db1) {
  return {"-netdev",
          "stream,id=cable,addr.type=unix,addr.path=" + socket + (is_db1 ? ",server=on" : ",server=off"),
          "-device",
          std::string("virtio-net-pci,netdev=cable,addr=0x10,romfile=,mac=52:54:00:00:00:0") +
              (is_db1 ? "1" : "2")};
}

void pin_threads(Pid process, const std::string& core) {
  must_succeed({"taskset", "--all-tasks", "--cpu-list", "--pid", core, std::to_string(raw(process))});
}

std::string bring_up_network(const std::string& address) {
  return "ip address add " + address + "/24 dev eth0 && ip link set eth0 up";
}

}  // namespace

std::string must_succeed(const Words& command) {
  const Finished finished = run(command);
  if (finished.status != 0) throw Error(command[0] + " failed: " + finished.output + finished.errors);
  return finished.output;
}

std::string QuietShell::run(const std::string& line) {
  connection_.reset();
  const Finished finished = run_in_guest(socket_, line, 120s);
  connection_ = connect_unix(socket_, SOCK_STREAM);
  if (finished.status != 0)
    throw Error("`" + line + "` failed in a guest: " + finished.output + finished.errors);
  return finished.output;
}

Site::Site(const std::string& image)
    : image_(image),
      guests_core_(set_core_aside()),
      cgroups_(kWeightOfTheSite),
      db1_cgroup_(cgroups_.add("db1", 1)),
      web2_cgroup_(cgroups_.add("web2", 1)),
      batch_cgroup_(cgroups_.add("batch", 1)) {
  inside_rig() ? boot_on_kvm() : boot_domain();
  in_db1(kNameActors);
}

void Site::boot_domain() {
  libvirt_.emplace(LibvirtDaemon::Kind::kSession, GuestImage(image_));
  // A write to a hole would also wait for the host's journal.
  const std::string disk = libvirt_->path("disk");
  must_succeed({"dd", "if=" + image_ + "/disk", "of=" + disk, "bs=4M", "oflag=direct", "conv=fsync"});
  must_succeed({"chmod", "666", disk});
  // libvirt 9.0 has no element for a network over a Unix socket.
  std::string network = "<commandline xmlns='http://libvirt.org/schemas/domain/qemu/1.0'>";
  for (const std::string& word : network_card(libvirt_->path("cable"), true))
    network += "<arg value='" + word + "'/>";
  libvirt_->create({.name = "db1",
                    .kernel_arguments = kGuestArguments,
                    .devices = "<disk type='file'><driver type='raw' cache='none'/><source file='" + disk +
                               "'/><target dev='vda' bus='virtio'/></disk>" + kAgentChannel,
                    .memory_mib = 512,
                    .elements = network + "</commandline>"},
                   false);
  const auto pid = parse_integer<int32_t>(read_line(libvirt_->path("libvirt/qemu/run/db1.pid")));
  if (!pid) throw Error("libvirt has no pid for db1");
  db1_pid_ = Pid(*pid);
  confine(db1_pid_, db1_cgroup_);
  libvirt_->wait_for_boot("db1");
  db1_shell_.emplace(libvirt_->shell_socket("db1"));
  in_db1(bring_up_network("10.0.0.1") + " && prepare-database " + kPostgresPrograms);
}

void Site::boot_on_kvm() {
  write_file(folder_ / "disk", std::string(size_t{1} << 20, 'x'));
  {
    // Memory counts against the cgroup that first touched it, so QEMU must start in its own.
    db1_cgroup_.adopt(Pid(::getpid()));
    const Undo leave([] { write_setting("/sys/fs/cgroup/cgroup.procs", std::to_string(::getpid())); });
    db1_on_kvm_.emplace(
        GuestImage(image_),
        QemuOptions{.memory_mib = 128,
                    .kernel_arguments = kGuestArguments,
                    .extra = {"-drive", "if=virtio,id=vda,format=raw,file=" + folder_ / "disk"},
                    .accelerator = Accelerator::kKvm});
  }
  db1_pid_ = db1_on_kvm_->qemu.process().pid();
  confine(db1_pid_, db1_cgroup_);
  db1_shell_.emplace(db1_on_kvm_->qemu.socket_of("shell"));
}

void Site::confine(Pid qemu, const Cgroup& cgroup) const {
  cgroup.adopt(qemu);
  pin_threads(qemu, guests_core_);
}

Undo Site::move_web2_off_the_core() {
  const Pid qemu = web2_.value().qemu.process().pid();
  pin_threads(qemu, std::to_string(::sched_getcpu()));
  return Undo([this, qemu] { pin_threads(qemu, guests_core_); });
}

Words Site::db1_options() const {
  if (db1_on_kvm_) return {"--vm", db1_on_kvm_->address("db1", true)};
  return {"--connect", libvirt_->uri(), "--vm", "db1"};
}

Words Site::web2_options() {
  if (!web2_) in_web2("true");
  return {"--vm", web2_->address("web2", true)};
}

std::string Site::db1_port() const { return libvirt_.value().path(std::string("db1.") + kDemoPort); }

std::string Site::in_web2(const std::string& line) {
  if (!web2_) {
    web2_.emplace(GuestImage(image_),
                  QemuOptions{.memory_mib = 512,
                              .kernel_arguments = kGuestArguments,
                              .extra = network_card(libvirt_.value().path("cable"), false),
                              .accelerator = Accelerator::kEmulation});
    confine(web2_->qemu.process().pid(), web2_cgroup_);
    web2_shell_.emplace(web2_->qemu.socket_of("shell"));
    web2_shell_->run(std::string(kNameActors) + "; " + bring_up_network(kWeb2Address) + " && pricing serve " +
                     kWeb2Address);
  }
  return web2_shell_->run(line);
}

void Site::virsh(const Words& arguments) const {
  must_succeed(Words{"virsh", "-c", libvirt_.value().uri()} + arguments);
}

void Site::set_load(const std::string& line) {
  if (line == load_) return;
  if (!std::exchange(load_, "").empty()) in_db1("kill " + load_pid_);
  if (!line.empty()) load_pid_ = split(in_db1(line), "\n").at(0);
  load_ = line;
}

void Site::set_disk_limit(int requests_a_second) const {
  const std::string limit = std::to_string(requests_a_second);
  if (libvirt_) return virsh({"blkdeviotune", "db1", "vda", "--live", "--total-iops-sec", limit});
  const std::string answer = db1_on_kvm_->qmp(
      "block_set_io_throttle",
      R"({"device":"vda","bps":0,"bps_rd":0,"bps_wr":0,"iops_rd":0,"iops_wr":0,"iops":)" + limit + "}");
  if (answer.find("mine") == std::string::npos || answer.find("\"error\"") != std::string::npos)
    throw Error("QEMU did not limit the disk: " + answer);
}

Undo Site::limit_disk(int requests_a_second) {
  set_disk_limit(requests_a_second);
  return Undo([this] { set_disk_limit(0); });
}

Words Site::actor(const std::string& name) const {
  if (!std::filesystem::exists(folder_ / name))
    std::filesystem::create_symlink(built("tests/incident-actor"), folder_ / name);
  return {folder_ / name};
}

Words Site::among_guests(int weight) const {
  batch_cgroup_.set_weight(weight);
  return Words{"sh", "-c", R"(echo $$ >"$0/cgroup.procs" && exec "$@")", batch_cgroup_.folder()} +
         on_guests_core();
}

IncidentRecording::IncidentRecording(const std::string& path, const Words& options)
    : recorder_(Words{incident_hvtrace(), "record", "-o", path} + options) {
  const auto begun = [&] { return !read_file(path).value_or("").empty(); };
  eventually([&] { return begun() || recorder_.process().wait(0s); }, 120s);
  if (!begun()) throw Error("the recording did not start: " + recorder_.output());
}

void IncidentRecording::stop() {
  if (recorder_.interrupt() != 0) throw Error("the recording failed: " + recorder_.output());
}

}  // namespace hvtrace::test
