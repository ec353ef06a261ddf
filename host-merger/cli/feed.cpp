#include "cli/feed.hpp"

#include <filesystem>

#include "base/machine_clock.hpp"
#include "service/access.hpp"
#include "service/client.hpp"
#include "vm/attachments.hpp"

namespace hvtrace::cli {
namespace {

class OwnFeed final : public Feed {
 public:
  OwnFeed(EventLoop& loop, Interruption& interruption, const RecordingConfig& plan, Sink& sink)
      : vms_(loop, {plan.wish.vms, plan.wish.libvirt_uri}, plan.wish.install_agent),
        merger_(
            loop, {{plan.wish.absolute_clock, plan.wish.drop_late, plan.wish.max_delay}, plan.exact_sync},
            [&plan](const std::string& machine) { return wire::request_for(machine, plan.wish.sources); },
            sink) {
    vms_.join(merger_);
    vms_.await(absolute_now(), true, [&] { interruption.check(); });
    merger_.start();
  }

  const std::string& source_socket() const override { return merger_.socket_path(); }
  Nanos horizon() const override { return merger_.horizon(); }
  void stop() override {
    merger_.stop();
    vms_.release();
  }

 private:
  VmAttachments vms_;
  Merger merger_;
};

class ServiceFeed final : public Feed {
 public:
  ServiceFeed(EventLoop& loop, Fd socket, Interruption& interruption, const RecordingConfig& plan, Sink& sink)
      : sink_(sink),
        connection_(loop, std::move(socket), [&] { interruption.check(); }),
        subscription_(loop, connection_, request_of(plan, {}), sink) {}

  const std::string& source_socket() const override { return subscription_.source_socket(); }
  Nanos horizon() const override { return subscription_.horizon(); }
  bool over() const override { return !subscription_.running() && (!asked_ || subscription_.cut_short()); }
  void stop() override {
    asked_ = subscription_.running();
    subscription_.stop();
    sink_.finish();
  }

 private:
  Sink& sink_;
  service::Connection connection_;
  service::Subscription subscription_;
  bool asked_ = false;
};

}  // namespace

service::Begin request_of(const RecordingConfig& plan, const std::string& name) {
  service::Begin request{name, plan.wish, std::string(name_of(plan.storage.mode))};
  for (std::string& vm : request.wish.vms) vm = with_absolute_paths(vm);
  for (const std::string& path : plan.outputs) request.outputs.push_back(std::filesystem::absolute(path));
  return request;
}

std::unique_ptr<Feed> open_feed(EventLoop& loop, Interruption& interruption, const RecordingConfig& plan,
                                Sink& sink) {
  // The service has one way to map a guest's clock, for all its sessions.
  Fd socket = plan.standalone || !plan.exact_sync ? Fd{} : service::connect();
  try {
    if (socket) return std::make_unique<ServiceFeed>(loop, std::move(socket), interruption, plan, sink);
  } catch (const service::Forbidden& refusal) {
    // It may be within the user's own rights, as a QEMU of their own is.
    warn(refusal.what() + std::string("; recording without it"));
  }
  return std::make_unique<OwnFeed>(loop, interruption, plan, sink);
}

}  // namespace hvtrace::cli
