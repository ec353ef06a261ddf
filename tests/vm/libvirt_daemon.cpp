#include "vm/libvirt_daemon.hpp"

#include <stdexcept>

#include "base/text.hpp"

namespace hvtrace::test {

LibvirtDaemon::LibvirtDaemon(Kind kind, const GuestImage& image) {
  run({"cp", "-L", image.kernel, image.initramfs, folder_.path()});
  run({"chmod", "-R", "a+rwX", folder_.path()});
  // The daemon runs every emulator on its path to see what it can do, so it is shown only one.
  run({"ln", "-s", "/usr/bin/qemu-system-x86_64", folder_.path()});
  Words launcher{"env", "PATH=/usr/sbin:/sbin:" + folder_.path()};
  if (kind == Kind::kSystem) {
    if (!inside_rig()) throw std::logic_error("a system daemon outside a rig");
    uri_ = "qemu:///system";
    run({"sh", "-c",
         "groupadd -f libvirt; groupadd -f libvirt-qemu; useradd -g libvirt-qemu libvirt-qemu; useradd -G "
         "libvirt operator1;"
         "chmod 666 /dev/kvm; mkdir -p /etc/libvirt; cd /etc/libvirt;"
         "printf 'unix_sock_group=\"libvirt\"\\nunix_sock_rw_perms=\"0770\"\\nauth_unix_rw=\"none\"\\n' "
         ">libvirtd.conf;"
         "printf 'security_driver=\"none\"\\ncgroup_controllers=[]\\nnamespaces=[]\\nremember_owner=0\\n' "
         ">qemu.conf"});
  } else {
    uri_ = "qemu+unix:///session?socket=" + folder_ / "libvirt/libvirt-sock";
    if (::geteuid() == 0)
      launcher =
          Words{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=KILL"} + launcher;
    for (const char* variable :
         {"HOME=", "XDG_RUNTIME_DIR=", "XDG_CONFIG_HOME=", "XDG_CACHE_HOME=", "XDG_DATA_HOME="}) {
      launcher.push_back(variable + folder_.path());
    }
  }
  daemons_.emplace_back(launcher + Words{"virtlogd"});
  launcher_ = launcher;
  launch();
}

void LibvirtDaemon::restart() {
  daemons_.pop_back();
  launch();
}

void LibvirtDaemon::launch() {
  daemons_.emplace_back(launcher_ + Words{"libvirtd"});
  if (!eventually([&] { return virsh({"list"}).status == 0; }, 200s)) {
    throw std::runtime_error("libvirtd did not start: " + daemons_.back().output());
  }
}

LibvirtDaemon::~LibvirtDaemon() {
  for (const std::string& name : domains_) virsh({"destroy", name});
}

Finished LibvirtDaemon::virsh(const Words& arguments) const {
  return run(Words{"virsh", "-c", uri_} + arguments);
}

int LibvirtDaemon::version() {
  int version = 0;
  const std::string text = run({"virsh", "--version"}).output;
  for (const std::string_view part : split(text, ".\n"))
    version = 1000 * version + parse_integer<int>(part).value();
  return version;
}

std::string LibvirtDaemon::xml_of(const std::string& domain) const {
  std::string xml = virsh({"dumpxml", domain}).output;
  for (const std::string_view state : {" state='connected'", " state='disconnected'"}) {
    for (size_t at = 0; (at = xml.find(state)) != std::string::npos;) xml.erase(at, state.size());
  }
  return xml;
}

void LibvirtDaemon::create(const DomainConfig& plan, bool wait) {
  const auto port = [&](const std::string& name) {
    return "<channel type='unix'><source mode='bind' path='" + folder_ / (plan.name + "." + name) +
           "'/><target type='virtio' name='" + name + "'/></channel>";
  };
  const std::string console = folder_ / (plan.name + ".console");
  write_file(folder_ / "domain.xml",
             std::string("<domain type='") + (inside_rig() ? "kvm" : "qemu") + "'><name>" + plan.name +
                 "</name><memory unit='MiB'>" + std::to_string(plan.memory_mib) +
                 "</memory><os><type arch='x86_64' machine='pc'>hvm</type><kernel>" + folder_ / "vmlinuz" +
                 "</kernel><initrd>" + folder_ / "initramfs" +
                 "</initrd><cmdline>console=ttyS0 quiet tsc=reliable " + plan.kernel_arguments +
                 "</cmdline></os><features><acpi/></features><devices><controller type='usb' model='none'/>"
                 "<memballoon model='none'/><serial type='file'><source path='" +
                 console + "'/></serial>" + (plan.shell ? port("shell") + port(kDemoPort) : "") +
                 (plan.hot_plugging
                      ? ""
                      : "<controller type='pci' model='pci-root'><target hotplug='off'/></controller>") +
                 plan.devices + "</devices>" + plan.elements + "</domain>");
  domains_.push_back(plan.name);
  const Finished created = virsh({"create", folder_ / "domain.xml"});
  if (created.status != 0) throw std::runtime_error(plan.name + " did not start: " + created.errors);
  if (wait) wait_for_boot(plan.name);
}

void LibvirtDaemon::wait_for_boot(const std::string& domain) const {
  const auto console = [&] { return read_file(path(domain + ".console")).value_or(""); };
  if (!eventually([&] { return console().find("guest is up") != std::string::npos; }, 200s))
    throw std::runtime_error(domain + " did not boot: " + console());
}

Finished LibvirtDaemon::shell(const std::string& domain, const std::string& line) const {
  return run_in_guest(shell_socket(domain), line);
}

}  // namespace hvtrace::test
