// A libvirt daemon of the test's own, and domains in it.
#pragma once

#include <list>

#include "vm/guests.hpp"

namespace hvtrace::test {

struct DomainConfig {
  std::string name;
  std::string kernel_arguments{};
  std::string devices{};  // XML.
  bool shell = true;      // Without it the domain has no virtio-serial controller.
  int memory_mib = 192;
  std::string elements{};    // XML, beside the devices.
  bool hot_plugging = true;  // Of PCI devices.
};

inline constexpr const char* kAgentChannel =
    "<channel type='unix'><target type='virtio' name='org.hvtrace.agent.0'/></channel>";

class LibvirtDaemon {
 public:
  // The system's daemon takes over the machine, so it is for a Rig only. A session's runs as an ordinary
  // user.
  enum class Kind : uint8_t { kSession, kSystem };
  LibvirtDaemon(Kind kind, const GuestImage& image);
  ~LibvirtDaemon();

  // As an upgrade does. Its domains run on.
  void restart();
  const std::string& uri() const { return uri_; }
  // Its warnings and errors.
  std::string log() const { return daemons_.back().output(); }
  Finished virsh(const Words& arguments) const;
  // Of libvirt, as 1,000,000 * major + 1,000 * minor + release.
  static int version();
  // Without which of its ports the guest has open.
  std::string xml_of(const std::string& domain) const;
  // Starts a transient domain. With `wait`, returns once it has booted.
  void create(const DomainConfig& plan, bool wait = true);
  void wait_for_boot(const std::string& domain) const;
  std::string shell_socket(const std::string& domain) const { return path(domain + ".shell"); }
  // For a domain that it did not create, so that it is destroyed at the end.
  void expect(const std::string& domain) { domains_.push_back(domain); }
  Finished shell(const std::string& domain, const std::string& line) const;
  std::string path(const std::string& name) const { return folder_ / name; }

 private:
  void launch();

  TempFolder folder_;
  std::string uri_;
  Words launcher_;
  std::list<Background> daemons_;
  Words domains_;
};

}  // namespace hvtrace::test
