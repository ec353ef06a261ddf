// The host's side of `hvtrace demo --incident`. The guest's is in coproc/demo/incident.cpp.
#pragma once

#include <future>
#include <list>
#include <span>

#include "demo/qemu_guest.hpp"

namespace hvtrace {

// Each incident strikes a few requests, and this one first.
inline constexpr uint32_t kFirstUnluckyRequest = 10;

enum class HostPart : uint8_t { kNone, kLimitDisk, kPause, kHog };

struct DemoIncident {
  std::string name;
  std::string what;  // Follows "in one request of 40, ".
  HostPart host_part = HostPart::kNone;
  std::vector<std::string> modules{};  // That the guest needs.
  bool profile = false;
};

std::span<const DemoIncident> demo_incidents();

// Does the host's part in an incident. It must outlive the guest's last request.
class IncidentPlanter {
 public:
  explicit IncidentPlanter(const DemoIncident& incident) : incident_(incident) {}
  IncidentPlanter(const IncidentPlanter&) = delete;
  IncidentPlanter& operator=(const IncidentPlanter&) = delete;
  ~IncidentPlanter();

  // Adds what the guest needs for it. Throws Error.
  void equip(QemuOptions& options) const;
  // A QMP socket of that guest, for the recorder.
  std::string monitor() const { return folder_ / "recorder.qmp"; }

  // Once the guest has booted. Throws Error.
  void start(const QemuGuest& guest);
  // Throws the Error that kept it from acting on a cue, if any did.
  void stop();

 private:
  std::string control_socket() const { return folder_ / "planter.qmp"; }
  void start_hogs();
  void signal_hogs(int signal) const;
  // On a thread of its own, until `cues_` is shut down.
  void answer_cues() const;

  const DemoIncident& incident_;
  TempFolder folder_;
  std::list<Child> hogs_;
  Fd cues_;
  std::future<void> answering_;
};

}  // namespace hvtrace
