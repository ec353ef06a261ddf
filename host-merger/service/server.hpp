// The service: its control socket, the rank of each peer that connects, and its end.
#pragma once

#include "base/worker.hpp"
#include "service/dispatcher.hpp"
#include "service/metrics_file.hpp"
#include "service/recorder_backend.hpp"

namespace hvtrace::service {

class Server {
 public:
  // Throws Error, also if another service listens in `folder`.
  Server(EventLoop& loop, const std::string& folder, const std::string& group, bool precise_sync);

  // Throws UsageError or Error.
  Task<> add_own_vms(const VmConfig& vms, bool install_agent) {
    return recorder_.add_own_vms(vms, install_agent);
  }
  // After add_own_vms(). Throws Error.
  Task<> start_metrics(const MetricsConfig& config);
  // Serves clients until `interrupted` holds. Then it ends every session in good order.
  Task<> run(std::function<bool()> interrupted);

 private:
  // Removes its socket when it goes.
  struct Listener {
    explicit Listener(const std::string& folder);
    ~Listener();

    std::string path;
    PeerListener socket;
  };

  // A peer whose groups are being looked up.
  struct Newcomer {
    Uid user;
    Task<> admission;
  };

  void listen();
  void accept();
  Task<> admit(PeerSocket connection, Peer peer);

  EventLoop& loop_;
  std::string group_;
  Listener listener_;
  Worker group_lookups_{loop_};
  Recorder recorder_;
  RecorderBackend backend_{loop_, recorder_};
  Dispatcher dispatcher_;
  std::optional<MetricsFile> metrics_;
  std::list<Newcomer> newcomers_;
  EventLoop::Handle accepting_;
  EventLoop::Handle sweeping_;
};

}  // namespace hvtrace::service
