#include "support/simulated_guests.hpp"

#include <csignal>
#include <random>

#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"
#include "base/unix_socket.hpp"
#include "wire/frame_channel.hpp"

namespace hvtrace::test {
namespace {

constexpr LocalSourceId kSource{1};
constexpr Nanos kYears = 5 * 365 * 24h;
constexpr size_t kFloodRecords = 2048;

}  // namespace

class SimulatedGuests::Guest {
 public:
  Guest(EventLoop& loop, GuestConfig its_plan, const std::string& path, uint64_t seed)
      : plan(std::move(its_plan)),
        loop_(loop),
        random_(seed),
        listener_(listen_unix(path, SOCK_STREAM)),
        accepting_(loop.on_readable(listener_.get(), [this] { accept(); })) {
    if ((plan.conduct >= Conduct::kNoise && plan.conduct <= Conduct::kDefinitions) ||
        plan.conduct == Conduct::kChangesId)
      misbehaving_ = loop.every(1ms, [this] { misbehave(); });
    boot();
  }

  GuestConfig plan;
  std::atomic<uint64_t> sent = 0;
  std::atomic<uint64_t> deaths = 0;

 private:
  Nanos now() const { return continuous_now() + offset_; }
  bool floods() const { return plan.conduct == Conduct::kFlood || plan.conduct == Conduct::kFloodAhead; }
  Nanos skew() const {
    if (plan.conduct == Conduct::kFloodAhead) return 500ms;
    return plan.conduct == Conduct::kYearsAhead    ? kYears
           : plan.conduct == Conduct::kYearsBehind ? -kYears
                                                   : 0ns;
  }

  void boot() {
    offset_ = 2 * kYears + Nanos{random_() % 1'000'000'000'000};
    link_ = {};
    recording_ = false;
  }

  void accept() {
    Fd stream{::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    if (!stream || absolute_now() < down_until_) return;
    const auto on_frame = [this](const wire::Frame& frame) {
      for (const wire::Request& request : wire::decode_requests(frame.payload)) handle(frame.link, request);
    };
    channel_.emplace(loop_, std::move(stream), on_frame, [this] { channel_.reset(); });
  }

  void send(const std::string& payload, uint64_t number) {
    channel_->send(wire::encode_frame({link_, number, payload}));
  }
  void report(const wire::Report& news) { send(wire::encode(news), ++number_); }

  void greet(wire::AgentId agent, Nanos hello_sent) {
    const wire::Greeting greeting{wire::kVersion, agent, {"1.0", "sim", plan.lanes}, false, hello_sent};
    send(wire::encode(wire::Report{greeting}), 0);
  }

  void handle(wire::LinkId link, const wire::Request& request) {
    const Overloaded act{
        [&](const wire::Hello& hello) {
          if (plan.conduct == Conduct::kFrozen && deaf_until_ == 0ns)
            deaf_until_ = absolute_now() + plan.delay;
          if (absolute_now() < deaf_until_) return;
          if (std::exchange(link_, link) != link) {
            agent_ = wire::AgentId{random_()};
            number_ = 0;
            recording_ = false;
          }
          greet(agent_, hello.sent);
        },
        [&](const wire::Ping& ping) {
          if (drowsy_trips_ > 0 && deaths == 0) fall_asleep();
          send(wire::encode(wire::Report{wire::Pong{agent_, ping.number, now(), {{}, now(), {}}}}), 0);
        },
        [&](const wire::Start& wanted) { start(wanted.serial); },
        [&](const wire::Flush& wanted) { flush(wanted.round); },
        [&](wire::Stop) { stop(); },
        [&](const wire::List&) { list(); },
        [](const auto&) {},
    };
    if (link == link_ || std::holds_alternative<wire::Hello>(request)) std::visit(act, request);
  }

  void list() {
    const bool fails = plan.conduct == Conduct::kLosesLists && ++lists_ <= 2;
    if (!fails || lists_ == 1) report(wire::Listing{"sim", {"sim:tick"}});
    if (!fails) return report(wire::Listed{});
    if (lists_ == 1) boot();
    channel_.reset();
  }

  // The host repeats the start with each flush until it is confirmed.
  void start(uint64_t serial) {
    serial_ = serial;
    if (plan.conduct == Conduct::kRefuses) return report(wire::Started{"no, thank you", {}, serial});
    if (first_asked_ == 0ns) first_asked_ = absolute_now();
    const bool early = absolute_now() < first_asked_ + plan.delay;
    if (early && plan.conduct == Conduct::kStartsLate) return;
    if (!std::exchange(recording_, true)) {
      report(wire::SourceAdded{kSource, "sim", SourceRole::kProcess, Pid{7}, {}, Uid{0}});
      report(wire::SchemaAdded{kSource, {}, {"sim", "tick", EventKind::kInstant, {{"i", FieldType::kUint}}}});
      for (uint32_t lane = 0; lane < plan.lanes; ++lane)
        report(wire::LaneAdded{kSource, LocalLaneId{lane}, {}});
      for (uint32_t program = 1; program <= plan.idle_programs; ++program) add_idle_program(program);
      written_until_ = now();
      dies_at_ = absolute_now() + 500ms + Nanos{random_() % 4'000'000'000};
    }
    if (early && plan.conduct == Conduct::kStartsSlowly) return report(wire::Starting{});
    if (plan.conduct != Conduct::kNeverStarts) report(wire::Started{.serial = serial});
  }

  void add_idle_program(uint32_t number) {
    const LocalSourceId source{raw(kSource) + number};
    report(wire::SourceAdded{source, "idle", SourceRole::kProcess, Pid{8}, {}, Uid{0}});
    for (uint32_t lane = 0; lane < plan.lanes; ++lane) report(wire::LaneAdded{source, LocalLaneId{lane}, {}});
  }

  // Spread evenly over the time since the last ones, and in turns over the lanes.
  void deliver(uint64_t count) {
    const Nanos from = std::exchange(written_until_, now());
    const Nanos step = (written_until_ - from) / std::max<int64_t>(1, static_cast<int64_t>(count));
    std::vector<Chunk> chunks(plan.lanes);
    for (uint64_t i = 0; i < count; ++i) {
      const auto lane = static_cast<int32_t>(sent % plan.lanes);
      const Nanos time = from + skew() + step * static_cast<int64_t>(i);
      const uint64_t number = sent++;
      const std::array values{plan.conduct == Conduct::kSleeps ? Value(time - offset_) : Value(number)};
      chunks[static_cast<size_t>(lane)].append(as_ticks(time), {Tid{7 + lane}}, values);
    }
    for (uint32_t lane = 0; lane < plan.lanes; ++lane) {
      if (chunks[lane].count > 0) report(wire::Records{kSource, LocalLaneId{lane}, std::move(chunks[lane])});
    }
  }

  void deliver_due() {
    // At most a second's worth, so that a chunk fits in a frame.
    const auto due = static_cast<uint64_t>(std::min<Nanos>(now() - written_until_, 1s).count()) * plan.rate /
                     1'000'000'000;
    deliver(due);
  }

  // A flush and a ping have lopsided trips, and the next ping holds the sleep. The agent is frozen first,
  // while its kernel goes on; and the clock comes back nearly right.
  void fall_asleep() {
    if (++drowsy_trips_ <= 2) return std::this_thread::sleep_for(150ms);
    ++deaths;
    std::this_thread::sleep_for(500ms);
    deliver_due();
    std::this_thread::sleep_for(2s);
    offset_ -= 50ms;
    written_until_ = now();
  }

  void flush(uint64_t round) {
    if (plan.conduct == Conduct::kSleeps && sent > 300 && drowsy_trips_ == 0) fall_asleep();
    if (recording_) deliver_due();
    if (plan.conduct == Conduct::kMute) return;
    for (int i = 0; i < 100 && plan.conduct == Conduct::kRepeatsStarted; ++i)
      report(wire::Started{{}, {"old news", "news " + std::to_string(random_())}, serial_});
    if (recording_) report(wire::SourceWatermark{kSource, as_ticks(written_until_ + skew())});
    report(wire::Flushed{round, recording_ ? written_until_ + skew() : 0ns, now()});
    if (plan.conduct != Conduct::kComesAndGoes || !recording_ || absolute_now() < dies_at_ ||
        channel_->unsent_bytes() > 0)
      return;
    channel_.reset();
    down_until_ = absolute_now() + Nanos{random_() % 1'000'000'000};
    ++deaths;
    boot();
  }

  void stop() {
    if (std::exchange(stopped_link_, link_) == link_) return;
    if (recording_) {
      deliver_due();
      report(wire::SourceEnded{kSource, Ending::kStopped});
    }
    recording_ = false;
    if (plan.conduct != Conduct::kNeverFinishes) report(wire::Stopped{});
    if (plan.conduct == Conduct::kSlowToGreet) deaf_until_ = absolute_now() + 1s;
  }

  ChunkWords random_words(size_t count) {
    ChunkWords words(count);
    for (Word& word : words) word = random_();
    return words;
  }

  void define_more() {
    const auto number = static_cast<uint32_t>(++defined_);
    const std::string name = std::string(200, 'x') + std::to_string(number);
    const LocalSourceId source{number + 1};
    report(wire::SourceAdded{source, name, SourceRole::kProcess, Pid{8}, {}, Uid{0}});
    report(wire::SchemaAdded{
        source,
        {},
        {"junk", name, EventKind::kInstant, {{name, FieldType::kInt, std::vector<Symbol>(64, {1, name})}}}});
    report(wire::LaneAdded{source, {}, {LaneKind::kQueue, name}});
    report(wire::ThreadNames{{{Tid{static_cast<int32_t>(number)}, Pid{8}, name}}});
    report(wire::SourceEnded{source, Ending::kUnregistered});
  }

  void misbehave() {
    if (plan.conduct == Conduct::kChangesId) {
      for (int burst = 0; burst < 64 && channel_ && channel_->unsent_bytes() == 0; ++burst)
        greet(wire::AgentId{random_()}, 0ns);
      return;
    }
    for (int burst = 0; burst < 16 && recording_ && channel_ && channel_->unsent_bytes() == 0; ++burst) {
      const ChunkWords junk = random_words(floods() ? 0 : 64);
      const std::string bytes(reinterpret_cast<const char*>(junk.data()), junk.size() * sizeof(Word));
      if (plan.conduct == Conduct::kNoise) channel_->send(bytes);
      if (plan.conduct == Conduct::kBadRecords) report(wire::Records{kSource, {}, {junk, 20}});
      if (plan.conduct == Conduct::kBadMessages) send(bytes, ++number_);
      if (floods()) deliver(kFloodRecords);
      if (plan.conduct == Conduct::kDefinitions) define_more();
    }
  }

  EventLoop& loop_;
  std::mt19937_64 random_;
  Fd listener_;
  EventLoop::Handle accepting_;
  EventLoop::Handle misbehaving_;
  std::optional<wire::FrameChannel> channel_;
  wire::LinkId link_{};
  wire::LinkId stopped_link_{};
  wire::AgentId agent_{};
  uint64_t serial_ = 0;
  Nanos first_asked_{};
  uint64_t number_ = 0;
  uint64_t defined_ = 0;
  bool recording_ = false;
  int drowsy_trips_ = 0;
  int lists_ = 0;
  Nanos offset_{};
  Nanos written_until_{};
  Nanos dies_at_{};
  Nanos down_until_{};
  Nanos deaf_until_{};
};

SimulatedGuests::SimulatedGuests(const std::vector<GuestConfig>& plans) {
  std::signal(SIGPIPE, SIG_IGN);
  for (const GuestConfig& plan : plans) {
    guests_.emplace_back(loop_, plan, folder_ / plan.name, guests_.size());
    options_ = options_ + Words{"--vm", plan.name + "=unix:" + folder_ / plan.name};
  }
  thread_ = std::thread([this] { loop_.run_until([this] { return ending_.load(); }); });
}

SimulatedGuests::~SimulatedGuests() {
  loop_.post([this] { ending_ = true; });
  thread_.join();
}

uint64_t SimulatedGuests::sent(const std::string& name) const {
  return std::find_if(guests_.begin(), guests_.end(),
                      [&](const Guest& guest) { return guest.plan.name == name; })
      ->sent;
}

uint64_t SimulatedGuests::deaths() const {
  uint64_t all = 0;
  for (const Guest& guest : guests_) all += guest.deaths;
  return all;
}

}  // namespace hvtrace::test
