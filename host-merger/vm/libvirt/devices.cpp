#include "vm/libvirt/devices.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <pugixml.hpp>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "vm/hypervisor_disks.hpp"
#include "wire/messages.hpp"

namespace hvtrace::libvirt {
namespace {

// libvirt keeps an alias that starts with "ua-". The pid after it says whose the channel is, and the boot id
// after that on which host the pid holds, since a channel migrates with its domain.
constexpr std::string_view kAliasPrefix = "ua-hvtrace-";
constexpr Nanos kUnplugPatience = 5s;

std::string this_boot() { return read_line("/proc/sys/kernel/random/boot_id").substr(0, 8); }

// The live definition follows `virsh blkdeviotune`, so the limits need no call into QEMU's monitor.
VmDisk disk_defined_by(const pugi::xml_node& disk) {
  const auto limit = [&](const std::string& unit) {
    const auto number = [&](const std::string& name) -> uint64_t {
      return disk.child("iotune").child(name.c_str()).text().as_ullong();
    };
    return DiskLimit{number("total_" + unit), number("read_" + unit), number("write_" + unit)};
  };
  const pugi::xml_node source = disk.child("source");
  std::string backing = source.attribute("file").as_string(source.attribute("dev").value());
  if (source.attribute("protocol"))
    backing = source.attribute("protocol").value() + std::string(":") + source.attribute("name").value();
  return {disk.child("target").attribute("dev").value(), backing, {}, limit("iops_sec"), limit("bytes_sec")};
}

// A domain runs on while it migrates away, and its devices can be read, but a change to them would time out.
void refuse_if_leaving(const Domain& domain) {
  int type = 0;
  int count = 0;
  int operation = 0;
  virTypedParameterPtr facts = nullptr;
  if (virDomainGetJobStats(domain.get(), &type, &facts, &count, 0) != 0) return;
  virTypedParamsGetInt(facts, count, VIR_DOMAIN_JOB_OPERATION, &operation);
  virTypedParamsFree(facts, count);
  if (operation == VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT)
    throw Unanswered("its devices cannot be changed while it migrates away; wait for that to end");
}

// `what` says what cannot be done if libvirt refuses.
void attach_device(const Domain& domain, const std::string& xml, const std::string& what) {
  refuse_if_leaving(domain);
  if (virDomainAttachDeviceFlags(domain.get(), xml.c_str(), VIR_DOMAIN_AFFECT_LIVE) == 0) return;
  const bool timed_out = virGetLastErrorCode() == VIR_ERR_OPERATION_TIMEOUT;
  const std::string cause = last_error();
  if (timed_out || virConnectIsAlive(virDomainGetConnect(domain.get())) != 1)
    throw Unanswered("libvirt did not get to adding its channel (" + cause +
                     "); wait for its present job to end");
  throw Error(what + " (" + cause + "); run `" + add_channel_command(domain) +
              "`, then shut it down and start it");
}

}  // namespace

bool is_occupied(const Domain& domain) {
  int state = 0;
  int reason = 0;
  virDomainGetState(domain.get(), &state, &reason, 0);
  if (state == VIR_DOMAIN_RUNNING) return reason == VIR_DOMAIN_RUNNING_POSTCOPY;
  constexpr std::array kJobs{VIR_DOMAIN_PAUSED_STARTING_UP, VIR_DOMAIN_PAUSED_MIGRATION,
                             VIR_DOMAIN_PAUSED_POSTCOPY,    VIR_DOMAIN_PAUSED_SAVE,
                             VIR_DOMAIN_PAUSED_DUMP,        VIR_DOMAIN_PAUSED_SNAPSHOT};
  return state == VIR_DOMAIN_PAUSED && std::find(kJobs.begin(), kJobs.end(), reason) != kJobs.end();
}

Devices Devices::of(const Domain& domain) {
  const std::string xml = take(virDomainGetXMLDesc(domain.get(), 0));
  if (xml.empty())
    throw Unanswered("libvirt does not tell its devices (" + last_error() +
                     "); check that `virsh dumpxml` does");
  pugi::xml_document document;
  document.load_string(xml.c_str());
  const pugi::xml_node all = document.child("domain").child("devices");
  Devices devices;
  for (const pugi::xml_node channel : all.children("channel")) {
    const std::string_view name = channel.child("target").attribute("name").value();
    devices.has_qemu_agent |= name == "org.qemu.guest_agent.0";
    if (name != wire::kAgentPortName) continue;
    devices.has_channel = true;
    devices.channel_alias = channel.child("alias").attribute("name").value();
    const pugi::xml_node source = channel.child("source");
    if (source.attribute("mode").value() == std::string_view("bind"))
      devices.channel_path = source.attribute("path").value();
  }
  if (const unsigned cid = all.child("vsock").child("cid").attribute("address").as_uint(); cid >= 3)
    devices.vsock = VsockCid{cid};
  devices.has_serial_controller = !all.find_child_by_attribute("controller", "type", "virtio-serial").empty();
  for (const pugi::xml_node disk : all.children("disk")) {
    if (disk.child("source") && devices.disks.size() < kMaxVmDisks)
      devices.disks.push_back(disk_defined_by(disk));
  }
  return devices;
}

bool Devices::channel_is_temporary() const { return channel_alias.starts_with(kAliasPrefix); }

// Release 1.0's alias has no boot id.
bool Devices::channel_is_ours() const {
  if (!channel_is_temporary()) return false;
  const auto parts = split(std::string_view(channel_alias).substr(kAliasPrefix.size()), "-");
  if (parts.empty()) return false;
  if (parts.size() > 1 && parts[1] != this_boot()) return true;
  const auto owner = parse_integer<pid_t>(parts[0]);
  return owner == ::getpid() || (owner > 0 && ::kill(*owner, 0) != 0 && errno == ESRCH);
}

std::string channel_xml(const std::string& alias) {
  return R"(<channel type="unix"><target type="virtio" name=")" + std::string(wire::kAgentPortName) +
         R"("/>)" + (alias.empty() ? "" : R"(<alias name=")" + alias + R"("/>)") + "</channel>";
}

std::string add_channel_command(const Domain& domain) {
  // By UUID, which needs no quoting. libvirt adds the controller with the channel.
  return "echo '" + channel_xml() + "' | " + virsh_for(domain.get()) + " attach-device " +
         uuid_of(domain.get()) + " /dev/stdin --config";
}

void plug_controller(const Domain& domain) {
  attach_device(domain, R"(<controller type="virtio-serial"/>)",
                "it has no virtio-serial controller, and libvirt cannot add one while it runs");
}

void plug_channel(const Domain& domain) {
  attach_device(domain,
                channel_xml(std::string(kAliasPrefix) + std::to_string(::getpid()) + "-" + this_boot()),
                "cannot add a channel to it");
}

void unplug_channel(const Domain& domain, bool adopted) {
  const auto runs = [&] { return virDomainIsActive(domain.get()) == 1; };
  if (!runs()) return;
  if (is_occupied(domain)) throw Error("libvirt is migrating or saving it");
  try {
    const Devices devices = Devices::of(domain);
    if (!(adopted ? devices.channel_is_temporary() : devices.channel_is_ours())) return;
    refuse_if_leaving(domain);
    // This call only asks for the removal.
    if (virDomainDetachDeviceAlias(domain.get(), devices.channel_alias.c_str(), VIR_DOMAIN_AFFECT_LIVE) != 0)
      throw Error(last_error());
    for (const Nanos deadline = absolute_now() + kUnplugPatience;
         Devices::of(domain).channel_alias == devices.channel_alias; std::this_thread::sleep_for(20ms)) {
      if (absolute_now() > deadline) throw Error("QEMU has not let go of it");
    }
  } catch (const Error&) {
    if (runs()) throw;
  }
}

}  // namespace hvtrace::libvirt
