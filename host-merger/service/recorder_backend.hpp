// The recorder, with a stream as each session's output.
#pragma once

#include "recorder/recorder.hpp"
#include "service/backend.hpp"

namespace hvtrace::service {

class RecorderBackend final : public Backend {
 public:
  RecorderBackend(EventLoop& loop, Recorder& recorder) : loop_(loop), recorder_(recorder) {}

  std::shared_ptr<BackendSession> open(Fd stream, std::optional<StreamRing> ring, bool absolute_clock,
                                       Pid reader) override;
  Task<Listings> list(std::vector<std::string> vms, Uid user, std::string file) override {
    return recorder_.list(std::move(vms), user, std::move(file));
  }
  bool has_vm(const std::string& vm) const override { return recorder_.has_vm(vm); }
  std::vector<MachineStatus> machines() override { return recorder_.machines(); }
  size_t held_bytes() const override { return recorder_.held_bytes(); }
  const std::string& socket_path() const override { return recorder_.socket_path(); }

 private:
  EventLoop& loop_;
  Recorder& recorder_;
};

}  // namespace hvtrace::service
