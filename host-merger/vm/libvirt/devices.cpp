#include "vm/libvirt/devices.hpp"

#include <csignal>
#include <pugixml.hpp>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"
#include "vm/hypervisor_disks.hpp"
#include "wire/messages.hpp"

namespace hvtrace::libvirt {
namespace {

// libvirt keeps an alias that starts with "ua-". The pid after it says whose the channel is.
constexpr std::string_view kAliasPrefix = "ua-hvtrace-";
constexpr Nanos kUnplugPatience = 5s;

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

}  // namespace

Devices Devices::of(const Domain& domain) {
  pugi::xml_document document;
  document.load_string(take(virDomainGetXMLDesc(domain.get(), 0)).c_str());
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

bool Devices::channel_is_orphan() const {
  if (!channel_alias.starts_with(kAliasPrefix)) return false;
  const auto owner = parse_integer<pid_t>(std::string_view(channel_alias).substr(kAliasPrefix.size()));
  return owner > 0 && ::kill(*owner, 0) != 0 && errno == ESRCH;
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

std::string plug_channel(const Domain& domain) {
  std::string alias = std::string(kAliasPrefix) + std::to_string(::getpid());
  if (!Devices::of(domain).has_serial_controller) {
    throw Error("it has no virtio-serial controller, and libvirt cannot add one while it runs; run `" +
                add_channel_command(domain) + "`, then shut it down and start it");
  }
  if (virDomainAttachDeviceFlags(domain.get(), channel_xml(alias).c_str(), VIR_DOMAIN_AFFECT_LIVE) != 0) {
    const std::string cause = last_error();
    throw Error("cannot add a channel to it (" + cause + "); run `" + add_channel_command(domain) +
                "`, then shut it down and start it");
  }
  return alias;
}

bool unplug_channel(const Domain& domain, const std::string& alias) {
  const auto present = [&] {
    return virDomainIsActive(domain.get()) == 1 && Devices::of(domain).channel_alias == alias;
  };
  // This call only asks for the removal.
  if (present() && virDomainDetachDeviceAlias(domain.get(), alias.c_str(), VIR_DOMAIN_AFFECT_LIVE) != 0)
    return false;
  for (const Nanos deadline = absolute_now() + kUnplugPatience; present();
       std::this_thread::sleep_for(20ms)) {
    if (absolute_now() > deadline) return false;
  }
  return true;
}

}  // namespace hvtrace::libvirt
