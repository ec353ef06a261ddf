#include "vm/libvirt/hypervisor.hpp"

#include <fnmatch.h>
#include <strings.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "vm/libvirt/domain_vm.hpp"

namespace hvtrace::libvirt {
namespace {

constexpr Nanos kCheckPeriod = 1s;

// libvirt's event loop is one for the whole process, and cannot be taken down.
void start_event_thread() {
  static std::once_flag once;
  std::call_once(once, [] {
    virSetErrorFunc(nullptr, [](void*, virErrorPtr) {});
    virEventRegisterDefaultImpl();
    std::thread([] {
      sigset_t all;
      sigfillset(&all);
      ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
      while (virEventRunDefaultImpl() == 0) {
      }
    }).detach();
  });
}

void refuse_remote(const std::string& uri) {
  const size_t authority = uri.find("://");
  if (authority == std::string::npos) return;
  const std::string scheme = uri.substr(0, authority);
  const bool local_transport = scheme.find('+') == std::string::npos || scheme.ends_with("+unix");
  if (local_transport && uri.compare(authority + 3, 1, "/") == 0) return;
  throw Error("'" + uri +
              "' is remote, and a VM can only be timed against the host that runs it; run hvtrace there");
}

// Starting libvirtd stops the modular daemons, so it is not suggested on a host that uses them.
std::string unit_to_start(const std::string& failure) {
  const bool modular = failure.find("virtqemud") != std::string::npos ||
                       ::access("/etc/systemd/system/sockets.target.wants/virtqemud.socket", F_OK) == 0;
  return modular ? "virtqemud.socket" : "libvirtd";
}

bool is_glob(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

bool matches(const std::string& which, const Domain& domain) {
  const char* name = virDomainGetName(domain.get());
  return which == name || ::fnmatch(which.c_str(), name, 0) == 0 ||
         ::strcasecmp(which.c_str(), uuid_of(domain.get()).c_str()) == 0;
}

// An incoming migration gives STARTED in its first phase. The domain is then paused, and is left alone, until
// RESUMED; see is_occupied().
std::optional<Lifecycle> lifecycle_of(int event, int detail) {
  switch (event) {
    case VIR_DOMAIN_EVENT_STARTED:
      if (detail == VIR_DOMAIN_EVENT_STARTED_MIGRATED) return Lifecycle::kArriving;
      return detail == VIR_DOMAIN_EVENT_STARTED_WAKEUP ? Lifecycle::kResumed : Lifecycle::kStarted;
    case VIR_DOMAIN_EVENT_SUSPENDED:
    case VIR_DOMAIN_EVENT_PMSUSPENDED:
      return Lifecycle::kPaused;
    case VIR_DOMAIN_EVENT_RESUMED:
      return detail == VIR_DOMAIN_EVENT_RESUMED_MIGRATED || detail == VIR_DOMAIN_EVENT_RESUMED_POSTCOPY
                 ? Lifecycle::kAfterMigration
                 : Lifecycle::kResumed;
    case VIR_DOMAIN_EVENT_STOPPED:
      if (detail == VIR_DOMAIN_EVENT_STOPPED_MIGRATED) return Lifecycle::kLeft;
      return detail == VIR_DOMAIN_EVENT_STOPPED_SAVED ? Lifecycle::kPaused : Lifecycle::kEnded;
    default:
      return std::nullopt;
  }
}

struct ListedDomain {
  Domain domain;
  bool active;
};

}  // namespace

struct Hypervisor::State {
  // What libvirt's thread holds. It may outlive the state, and the loop.
  struct Mailbox {
    std::mutex mutex;
    EventLoop* loop = nullptr;
    std::weak_ptr<State> state;
  };

  explicit State(EventLoop& event_loop) : loop(event_loop), worker(event_loop) {}

  // On libvirt's thread.
  static void post(void* opaque, virDomainPtr raw_domain, Lifecycle event, bool process_ended);

  // On the worker.
  std::string open();
  void subscribe();
  bool reopen_if_lost();
  std::vector<ListedDomain> all_domains() const;
  void close();

  // On the loop's thread.
  Task<> keep_connected();
  void handle(const Domain& domain, Lifecycle event, bool process_ended, Nanos time);
  std::unique_ptr<Vm> adopt(const Domain& domain, const std::string& name);
  void stop_listening();

  EventLoop& loop;
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
  std::function<void(std::unique_ptr<Vm>)> on_new;
  std::vector<std::pair<std::string, std::string>> wanted;  // Which, and under what name.
  std::map<std::string, DomainVm*> vms;  // By name: a transient domain gets a new UUID at each start.
  std::string address;                   // The URI as it was given. It is set before the worker's first job.
  std::string uri;                       // The same as libvirt has it.

  // Only the worker's jobs touch these two.
  Owned<virConnect, virConnectClose> connection;
  std::vector<int> callbacks;

  Worker worker;
  Task<> reconnecting;
};

void Hypervisor::State::post(void* opaque, virDomainPtr raw_domain, Lifecycle event, bool process_ended) {
  Mailbox& mailbox = **static_cast<std::shared_ptr<Mailbox>*>(opaque);
  virDomainRef(raw_domain);
  const Domain domain = own(raw_domain);
  const std::lock_guard lock(mailbox.mutex);
  if (mailbox.loop == nullptr) return;
  mailbox.loop->post([state = mailbox.state, domain, event, process_ended, time = continuous_now()] {
    if (const auto alive = state.lock()) alive->handle(domain, event, process_ended, time);
  });
}

void Hypervisor::State::subscribe() {
  const virConnectDomainEventCallback on_lifecycle = [](virConnectPtr, virDomainPtr domain, int event,
                                                        int detail, void* opaque) {
    if (const auto known = lifecycle_of(event, detail))
      post(opaque, domain, *known, event == VIR_DOMAIN_EVENT_STOPPED);
    return 0;
  };
  const virConnectDomainEventGenericCallback on_reboot = [](virConnectPtr, virDomainPtr domain,
                                                            void* opaque) {
    post(opaque, domain, Lifecycle::kReset, false);
  };
  // By way of void (*)(), which is how C's cast between callback types is said without a warning.
  const auto lifecycle =
      reinterpret_cast<virConnectDomainEventGenericCallback>(reinterpret_cast<void (*)()>(on_lifecycle));
  for (const auto& [id, callback] :
       {std::pair{VIR_DOMAIN_EVENT_ID_LIFECYCLE, lifecycle}, {VIR_DOMAIN_EVENT_ID_REBOOT, on_reboot}}) {
    callbacks.push_back(virConnectDomainEventRegisterAny(
        connection.get(), nullptr, id, callback, new std::shared_ptr(mailbox),
        [](void* opaque) { delete static_cast<std::shared_ptr<Mailbox>*>(opaque); }));
  }
}

std::string Hypervisor::State::open() {
  connection.reset(virConnectOpen(address.empty() ? nullptr : address.c_str()));
  if (!connection) {
    const bool denied = last_error().find("ermission denied") != std::string::npos ||
                        virGetLastErrorCode() == VIR_ERR_AUTH_UNAVAILABLE;
    throw Error("cannot connect to libvirt (" + last_error() + "); " +
                (denied ? "run `sudo usermod -aG libvirt $USER` and log in again"
                        : "run `sudo systemctl start " + unit_to_start(last_error()) +
                              "`, or give a plain QEMU's socket as --vm unix:PATH"));
  }
  // An alias or a configuration file can lead to another machine too.
  std::string reached = take(virConnectGetURI(connection.get()));
  refuse_remote(reached);
  subscribe();
  return reached;
}

bool Hypervisor::State::reopen_if_lost() {
  if (virConnectIsAlive(connection.get()) == 1) return false;
  Owned<virConnect, virConnectClose> fresh{virConnectOpen(address.empty() ? nullptr : address.c_str())};
  if (!fresh) return false;
  connection = std::move(fresh);
  callbacks.clear();
  subscribe();
  return true;
}

std::vector<ListedDomain> Hypervisor::State::all_domains() const {
  virDomainPtr* listed = nullptr;
  const int count = virConnectListAllDomains(connection.get(), &listed, 0);
  if (count < 0)
    throw Error("cannot list the domains of " + uri + " (" + last_error() + "); check that virsh can");
  const Owned<virDomainPtr, std::free> array{listed};
  std::vector<ListedDomain> domains;
  std::transform(listed, listed + count, std::back_inserter(domains), [](virDomainPtr domain) {
    return ListedDomain{own(domain), virDomainIsActive(domain) == 1};
  });
  return domains;
}

void Hypervisor::State::close() {
  for (const int callback : std::exchange(callbacks, {}))
    virConnectDomainEventDeregisterAny(connection.get(), callback);
  connection.reset();
}

// The daemon is restarted whenever it is upgraded, and its domains run on. Their states then stand in for the
// events that were missed.
Task<> Hypervisor::State::keep_connected() {
  for (;;) {
    co_await loop.sleep(kCheckPeriod);
    const bool reopened = co_await worker.run([this] { return reopen_if_lost(); });
    if (!reopened) continue;
    try {
      const std::vector<ListedDomain> domains = co_await worker.run([this] { return all_domains(); });
      std::map<std::string, DomainVm*> ended = vms;
      for (const auto& [domain, active] : domains) {
        if (!active) continue;
        ended.erase(virDomainGetName(domain.get()));
        handle(domain, Lifecycle::kStarted, false, continuous_now());
      }
      for (const auto& [name, vm] : ended) {
        vm->ended();
        vm->on_lifecycle(Lifecycle::kEnded, continuous_now());
      }
    } catch (const Error& error) {
      warn(error.what());
    }
  }
}

void Hypervisor::State::handle(const Domain& domain, Lifecycle event, bool process_ended, Nanos time) {
  const bool starts = event == Lifecycle::kStarted || event == Lifecycle::kArriving;
  if (const auto known = vms.find(virDomainGetName(domain.get())); known != vms.end()) {
    if (starts) known->second->started(domain);
    if (process_ended) known->second->ended();
    return known->second->on_lifecycle(event, time);
  }
  for (const auto& [which, name] : wanted) {
    if (!starts || !on_new || !matches(which, domain)) continue;
    std::unique_ptr<Vm> vm = adopt(domain, name);
    Vm& added = *vm;
    on_new(std::move(vm));
    if (event == Lifecycle::kArriving) added.on_lifecycle(event, time);
    return;
  }
}

std::unique_ptr<Vm> Hypervisor::State::adopt(const Domain& domain, const std::string& name) {
  auto vm = std::make_unique<DomainVm>(loop, domain, name.empty() ? virDomainGetName(domain.get()) : name);
  vms[virDomainGetName(domain.get())] = vm.get();
  return vm;
}

void Hypervisor::State::stop_listening() {
  reconnecting = {};
  wanted.clear();
  vms.clear();
  const std::lock_guard lock(mailbox->mutex);
  mailbox->loop = nullptr;
}

Hypervisor::Hypervisor(EventLoop& loop, std::function<void(std::unique_ptr<Vm>)> on_new)
    : state_(std::make_shared<State>(loop)) {
  state_->on_new = std::move(on_new);
  state_->mailbox->loop = &loop;
  state_->mailbox->state = state_;
}

Hypervisor::~Hypervisor() {
  state_->stop_listening();
  state_->worker.post([state = state_.get()] { state->close(); });
}

Task<std::string> Hypervisor::connect(const std::string& uri) {
  const char* from_environment = std::getenv("LIBVIRT_DEFAULT_URI");
  refuse_remote(uri.empty() && from_environment != nullptr ? from_environment : uri);
  start_event_thread();
  State* const state = state_.get();
  state->address = uri;
  state->uri = co_await state->worker.run([state] { return state->open(); });
  state->reconnecting = state->loop.spawn(state->keep_connected());
  co_return state->uri;
}

Task<> Hypervisor::disconnect() {
  state_->stop_listening();
  return state_->worker.run([state = state_.get()] { state->close(); });
}

Task<std::vector<std::unique_ptr<Vm>>> Hypervisor::want(const std::string& which, const std::string& name) {
  if (is_glob(which) && !name.empty())
    throw UsageError("'" + name + "' cannot name every VM of a glob; leave NAME= out");
  State* const state = state_.get();
  state->wanted.emplace_back(which, name);
  const std::vector<ListedDomain> domains =
      co_await state->worker.run([state] { return state->all_domains(); });
  std::vector<std::unique_ptr<Vm>> running;
  std::vector<std::string> names;
  bool exists = false;
  for (const auto& [domain, active] : domains) {
    names.emplace_back(virDomainGetName(domain.get()));
    if (!matches(which, domain)) continue;
    exists = true;
    if (active && !state->vms.contains(names.back())) running.push_back(state->adopt(domain, name));
  }
  if (exists || is_glob(which)) co_return running;
  const Suggestion close = nearest(which, names);
  const char* other = state_->uri.find("/system") != std::string::npos ? "qemu:///session" : "qemu:///system";
  throw Error(state_->uri + " has no domain '" + which + "'; " +
              (close.edits <= 2 ? "did you mean '" + close.text + "'?"
                                : std::string("see `virsh list --all`, or try --connect ") + other));
}

}  // namespace hvtrace::libvirt
