// Requests to the service's dispatcher, from connections of users of each rank.
#include <algorithm>
#include <array>

#include "fuzz/target.hpp"
#include "service/mock_service.hpp"
#include "wire/codec.hpp"

namespace hvtrace::fuzz {
namespace {

using service::Peer;
using service::Rank;
using test::MockService;
using test::MockSession;

// A peer's place here is also told by its process id, which is no real one.
constexpr std::array<Peer, 8> kPeers{{{Uid{0}, Pid{-10}, Rank::kOwner},
                                      {Uid{0}, Pid{-11}, Rank::kOwner},
                                      {Uid{1000}, Pid{-12}, Rank::kMember},
                                      {Uid{1000}, Pid{-13}, Rank::kUser},
                                      {Uid{1001}, Pid{-14}, Rank::kUser},
                                      {Uid{1001}, Pid{-15}, Rank::kUser},
                                      {Uid{1002}, Pid{-16}, Rank::kUser},
                                      {Uid{1003}, Pid{-17}, Rank::kMember}}};
size_t place_of(Pid pid) { return static_cast<size_t>(-10 - raw(pid)); }

// The first three send the packet that follows them.
enum class Deed : uint8_t { kSend, kSendStream, kSendMemory, kHangUp, kWait, kHoldStarts, kCount };

bool may_control(const Peer& asker, const Peer& owner) {
  return asker.rank == Rank::kOwner || asker.user == owner.user || (asker.privileged() && owner.privileged());
}

void check_granted(const Peer& peer, const SessionConfig& config) {
  const wire::Start& sources = config.sources;
  if (peer.rank == Rank::kOwner) return;
  require(sources.probes.empty() && sources.slices.empty() && sources.profile_hz == 0,
          "only root reads memory");
  const auto is_address = [](const std::string& vm) {
    const std::string_view place = std::string_view(vm).substr(vm.find('=') + 1);
    return place.starts_with("unix:") || place.starts_with("vsock:") || place.starts_with("qmp:") ||
           place.starts_with("pid:");
  };
  require(config.libvirt_uri.empty() && !config.install_agent && std::ranges::none_of(config.vms, is_address),
          "only root chooses what the service opens");
  if (peer.privileged()) return;
  wire::Start own{
      .patterns = sources.patterns, .kernel = false, .processes = sources.processes, .users = {peer.user}};
  require(sources == own && config.vms.empty() && config.max_delay == kNever,
          "an outsider gets their own programs, and changes nothing that is shared");
}

void check_status(const Peer& asker, const service::Status& status) {
  require(asker.privileged() || (status.machines.empty() && status.held_bytes == 0),
          "an outsider sees no machine");
  for (const service::SessionStatus& session : status.sessions) {
    require(session.owner == kPeers.at(place_of(session.keeper)).user, "a session is shown as its owner's");
    require(asker.privileged() || session.owner == asker.user, "nobody sees another's session");
    const auto has_name = [&](const service::SessionStatus& other) { return other.name == session.name; };
    require(session.name.empty() || std::ranges::count_if(status.sessions, has_name) == 1,
            "a name means one session");
  }
}

class Clients {
 public:
  Clients() {
    service_.backend.on_begin = [this](const MockSession& session, const SessionConfig& config) {
      require(place_of(session.reader) == actor_, "nobody starts or changes another's session");
      check_granted(kPeers[actor_], config);
    };
    service_.backend.on_list = [this](Uid user, const std::string& file) {
      const Peer& peer = kPeers[actor_];
      require(peer.privileged() || user == peer.user, "an outsider lists only their own programs");
      require(file.empty() || user != kNoUid || peer.rank == Rank::kOwner,
              "only root has a guest's file read");
      return service::Backend::Listings{{"host", {"app", {"app:tick"}}}};
    };
  }

  void take_deed(Input& input) {
    actor_ = input.take<uint8_t>() % kPeers.size();
    const auto deed = static_cast<Deed>(input.take<uint8_t>() % raw(Deed::kCount));
    std::vector<std::shared_ptr<MockSession>> of_others = service_.backend.sessions();
    std::erase_if(of_others, [this](const auto& session) {
      return !session->now.running || place_of(session->reader) == actor_;
    });
    act(deed, input);
    for (const auto& session : of_others) require(session->now.running, "nobody stops another's session");
    for (size_t place = 0; place < kPeers.size(); ++place) {
      while (const auto heard = MockService::hear(connections_[place])) check(place, *heard, deed);
    }
  }

  void hang_up_all() {
    for (Fd& connection : connections_) {
      connection.reset();
      service_.settle();
    }
    require(service_.backend.sessions().empty(), "a session ends with its connection");
  }

 private:
  void act(Deed deed, Input& input) {
    Fd& connection = connections_[actor_];
    if (deed == Deed::kWait) return service_.sweep(31s);
    if (deed > Deed::kSendMemory) {
      if (deed == Deed::kHangUp) connection.reset();
      if (deed == Deed::kHoldStarts) service_.backend.held = !service_.backend.held;
      return service_.settle();
    }
    if (!connection || MockService::is_dropped(connection)) connection = service_.connect(kPeers[actor_]);
    const Fd passed = deed == Deed::kSendStream   ? service::make_stream().first
                      : deed == Deed::kSendMemory ? Fd{::memfd_create("fuzz", MFD_CLOEXEC)}
                                                  : Fd{};
    service_.tell(connection, input.bytes(input.take<uint16_t>()), passed.get());
  }

  void check(size_t place, const MockService::Heard& heard, Deed deed) {
    if (const auto* order = std::get_if<service::Order>(&heard.message)) {
      require(deed <= Deed::kSendMemory && may_control(kPeers[actor_], kPeers[place]),
              "nobody gives orders to another's keeper");
      require(static_cast<bool>(heard.passed) == (order->verb == service::Verb::kSnapshot),
              "only a snapshot brings a keeper a descriptor");
      awaits_[actor_] = place;
    } else if (const auto* status = std::get_if<service::Status>(&heard.message)) {
      require(place == actor_, "a status goes to who asked");
      check_status(kPeers[place], *status);
    } else if (place != actor_ && deed <= Deed::kHangUp) {
      require(awaits_[place] == actor_ && !heard.passed, "only its keeper answers an order");
    }
  }

  const MessageTap quiet_{[](const std::string&) {}};
  MockService service_;
  std::array<Fd, kPeers.size()> connections_;
  std::array<std::optional<size_t>, kPeers.size()> awaits_;  // Who got its last order.
  size_t actor_ = 0;
};

void fuzz_requests(std::string_view bytes) {
  try {
    Clients clients;
    for (Input input(bytes); !input.empty();) clients.take_deed(input);
    clients.hang_up_all();
  } catch (const Error& error) {
    require(false, (std::string("no client ends the service, but: ") + error.what()).c_str());
  }
}

std::string say(uint8_t place, const service::Message& message, Deed deed = Deed::kSend) {
  const std::string packet = codec::encode(message);
  return bytes_of(place, deed, static_cast<uint16_t>(packet.size())) + packet;
}

Seeds seeds_for_requests() {
  using namespace service;
  const auto does = [](uint8_t place, Deed deed) { return bytes_of(place, deed); };
  const std::string sessions = say(0, Begin{"a", {{{"*"}}, {"web"}}, "ring", {"/a.hvt"}}) +
                               say(4, Begin{"a", {{{"app:*"}}}}) + say(3, Begin{"b"});
  const SessionConfig all{{.patterns = {"sched:*"},
                           .devices = {{"dsp", "a:b", "ticks"}},
                           .processes = {{"web", Pid{1}}},
                           .users = {Uid{0}},
                           .probes = {"kprobe:f"},
                           .stacks = {"sched"},
                           .profile_hz = 99},
                          {"g=unix:/s"},
                          "test:///",
                          true};
  Seeds seeds{sessions + does(0, Deed::kHoldStarts) +
              say(2, Begin{.name = "b", .offers_ring = true}, Deed::kSendMemory) + say(4, End{}) +
              say(4, Begin{.name = "c", .new_stream = false}) + does(4, Deed::kHangUp) +
              does(0, Deed::kHoldStarts) + say(1, AskStatus{})};
  for (const uint8_t place : std::array<uint8_t, 4>{1, 2, 5, 6}) {
    seeds.push_back(sessions + say(place, AskStatus{}) + say(place, AskList{{"web"}, "/bin/sh"}) +
                    say(place, Begin{"b", all}) + say(place, Begin{"b"}) + say(3, AskStatus{}));
    for (const char* name : {"a", "a@1001", "b@1000"}) {
      seeds.push_back(sessions + say(place, Order{name, Verb::kSnapshot}, Deed::kSendStream) +
                      say(4, Progress{}) + does(0, Deed::kWait) +
                      say(4, Answer{.notes = {"n"}, .ticket = 1}) + say(0, Answer{.ticket = 1}) +
                      say(place, Order{name, Verb::kRemove}) + say(0, Note{"full", true}) +
                      say(0, Answer{Outcome::kFailed, "full", {}, {}, 2}) + does(4, Deed::kHangUp));
    }
  }
  return seeds;
}

}  // namespace

const Target kRequests{"requests", fuzz_requests, seeds_for_requests};

}  // namespace hvtrace::fuzz
