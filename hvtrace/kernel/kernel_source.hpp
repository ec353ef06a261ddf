// This machine's tracepoints as a source, with a lane for each CPU.
#pragma once

#include <list>
#include <set>

#include "kernel/tracepoint_reader.hpp"

namespace hvtrace {

class KernelSource {
 public:
  using NextId = std::function<LocalSourceId()>;

  // Null if no tracepoint is wanted, or, with a warning, if the kernel cannot be traced. Throws Error if the
  // request names a tracepoint that cannot be had. `report` must outlive the source.
  static std::unique_ptr<KernelSource> prepare(const wire::Start& request, size_t buffer_bytes,
                                               const NextId& next_id, const Reporter& report,
                                               std::vector<std::string>& warnings);
  static wire::Listing list();

  KernelSource(const std::string& tracefs, size_t buffer_bytes, NextId next_id, const Reporter& report);

  // Records what `request` wants from now on. Throws Error, as prepare() does.
  void change(const wire::Start& request, std::vector<std::string>& warnings);
  void limit_kvm_events(const std::optional<std::vector<Tid>>& threads);

  void begin();

  // Both return whether a buffer was filling fast. poll() drains only if that is due.
  bool drain();
  bool poll();
  // `now` was read before the call.
  void flush(Nanos now);
  // Makes no more records.
  void pause();
  // Reports what is left, and the source's end.
  void finish();

 private:
  Tracepoint describe(const std::string& name) const;
  void add_device(const wire::DeviceSpec& spec, const std::vector<std::string>& available);

  std::string tracefs_;
  TracefsInstance instance_;
  size_t buffer_pages_;
  NextId next_id_;
  LocalSourceId id_;
  const Reporter& report_;
  std::list<DeviceTap> devices_;
  std::optional<TracepointReader> reader_;
  std::vector<std::string> chosen_;  // Sorted.
  std::set<std::string> for_devices_;
  EventFilter filter_;
  Nanos previous_flush_{};
  Nanos next_poll_{};
};

}  // namespace hvtrace
