// Requests from users of each rank, and what the service makes of them.
#include <gmock/gmock.h>

#include "service/mock_service.hpp"
#include "service/passing.hpp"
#include "service/stopped_process.hpp"

namespace hvtrace::test {
namespace {

using namespace service;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Peer kRoot{Uid{0}, kNoPid, Rank::kOwner};
constexpr Peer kMember{Uid{1000}, kNoPid, Rank::kMember};
constexpr Peer kMemberOutside{Uid{1000}};
constexpr Peer kAlice{Uid{1001}};
constexpr Peer kBob{Uid{1002}};

class Dispatching : public testing::Test, public MockService {
 protected:
  template <class Type = Answer>
  static Type next(const Fd& client) {
    return std::get<Type>(hear(client).value().message);
  }
  Answer ask(const Fd& client, const Message& request, int passed = -1) {
    tell(client, request, passed);
    return next(client);
  }
  Answer ask(const Peer& peer, const Message& request) { return ask(connect(peer), request); }
  // Gives its keeper's connection.
  Fd start(const Peer& peer, const std::string& name) {
    Fd keeper = connect(peer);
    EXPECT_EQ(ask(keeper, Begin{name}).error, "");
    return keeper;
  }
  // Gives the asker's connection.
  Fd order(const Peer& peer, const std::string& name, Verb verb = Verb::kStop) {
    Fd asker = connect(peer);
    tell(asker, Order{name, verb});
    return asker;
  }
  bool reaches(const Peer& peer, const std::string& name, const Fd& keeper) {
    const Fd asker = order(peer, name);
    if (hear(keeper)) return true;
    EXPECT_EQ(next(asker).outcome, Outcome::kNoSuchSession);
    return false;
  }
  Status status(const Peer& peer) {
    const Fd client = connect(peer);
    tell(client, AskStatus{});
    return next<Status>(client);
  }
  std::vector<std::string> names_seen_by(const Peer& peer) {
    std::vector<std::string> names;
    for (const SessionStatus& session : status(peer).sessions) names.push_back(session.name);
    return names;
  }
};

TEST_F(Dispatching, EachRankSeesAndReachesOnlyWhatItMay) {
  const Fd of_root = start(kRoot, "r");
  const Fd of_alice = start(kAlice, "a");
  EXPECT_THAT(names_seen_by(kMember), ElementsAre("r", "a@1001"));
  EXPECT_THAT(names_seen_by(kAlice), ElementsAre("a"));
  EXPECT_THAT(names_seen_by(kBob), IsEmpty());
  EXPECT_THAT(status(kAlice).machines, IsEmpty());

  EXPECT_TRUE(reaches(kMember, "r", of_root));
  EXPECT_TRUE(reaches(kAlice, "a", of_alice));
  EXPECT_TRUE(reaches(kRoot, "a@1001", of_alice));
  for (const char* name : {"r", "r@0", ""}) EXPECT_FALSE(reaches(kAlice, name, of_root)) << name;
  for (const Peer& peer : {kMember, kBob}) {
    for (const char* name : {"a", "a@1001"}) EXPECT_FALSE(reaches(peer, name, of_alice)) << name;
  }
}

TEST_F(Dispatching, ANameMeansOneSessionToAUserWhoHasJoinedTheGroup) {
  const Fd earlier = start(kMemberOutside, "x");
  EXPECT_THAT(ask(kMember, Begin{"x"}).error, HasSubstr("there is a session 'x' already"));
  EXPECT_THAT(names_seen_by(kMember), ElementsAre("x@1000"));
  EXPECT_TRUE(reaches(kMember, "x@1000", earlier));
  start(kBob, "x");
}

TEST_F(Dispatching, APeerWithNoIdIsNotServed) { EXPECT_TRUE(is_dropped(connect({}))); }

TEST_F(Dispatching, OutsidersCannotUseUpSessionsAndAreNotChargedForRoots) {
  std::vector<Fd> keepers;
  const auto begins = [&](const Peer& peer) {
    return ask(keepers.emplace_back(connect(peer)), Begin{}).outcome == Outcome::kDone;
  };
  for (int i = 0; i < 20; ++i) ASSERT_TRUE(begins(kRoot));
  for (uint32_t user = 2000; user < 2004; ++user) {
    for (int i = 0; i < 8; ++i) ASSERT_TRUE(begins({Uid{user}}));
    EXPECT_FALSE(begins({Uid{user}}));
  }
  EXPECT_FALSE(begins(kAlice));
  for (int i = 0; i < 12; ++i) ASSERT_TRUE(begins(kMember));
  EXPECT_FALSE(begins(kRoot));
}

TEST_F(Dispatching, IdleConnectionsAreLimitedAndEnded) {
  const Fd keeper = start(kAlice, "a");
  std::vector<Fd> idle(31);
  for (Fd& connection : idle) connection = connect(kAlice);
  EXPECT_THAT(next(connect(kAlice)).error, HasSubstr("too many connections"));
  EXPECT_FALSE(is_dropped(connect(kBob)));
  sweep(59s);
  EXPECT_FALSE(is_dropped(idle.back()));
  sweep(2s);
  EXPECT_TRUE(is_dropped(idle.back()));
  EXPECT_FALSE(is_dropped(keeper));
}

TEST_F(Dispatching, AStartReservesItsNameAndIsUndoneWhenItsClientGoes) {
  backend.held = true;
  Fd first = connect(kRoot);
  tell(first, Begin{"x"});
  EXPECT_THAT(ask(kMember, Begin{"x"}).error, HasSubstr("already"));
  first.reset();
  settle();
  EXPECT_THAT(backend.sessions(), IsEmpty());
  backend.held = false;
  start(kMember, "x");
}

TEST_F(Dispatching, AnyExceptionOfAStartIsOnlyItsAnswer) {
  backend.on_begin = [](auto&, auto&) { throw std::length_error(std::string(200'000, 'x')); };
  EXPECT_THAT(ask(kAlice, Begin{"a"}).error, HasSubstr("xxx"));
  EXPECT_THAT(names_seen_by(kRoot), IsEmpty());
}

TEST_F(Dispatching, TheRingOfAFailedStartIsNotUsedForTheNext) {
  const Fd keeper = connect(kRoot);
  const StreamRing ring = StreamRing::create().value();
  EXPECT_EQ(ask(keeper, Begin{.name = "/", .offers_ring = true}, ring.fd()).outcome, Outcome::kWrongUsage);
  ask(keeper, Begin{"x"});
  EXPECT_FALSE(backend.sessions().back()->has_ring);
  for (const Peer& peer : {kMember, kAlice}) {
    const Fd other = connect(peer);
    ask(other, Begin{.offers_ring = true}, ring.fd());
    EXPECT_EQ(backend.sessions().back()->has_ring, peer.privileged());
  }
}

TEST_F(Dispatching, AClientCannotSendAnythingIntoItsStream) {
  const Fd keeper = connect(kAlice);
  tell(keeper, Begin{});
  EXPECT_THROW(pass(hear(keeper).value().passed, "x", {}), Error);
}

TEST_F(Dispatching, ARequestOutOfTurnOrOfTooManyPartsEndsOnlyItsConnection) {
  const Fd keeper = start(kAlice, "a");
  const Fd asker = order(kAlice, "a");
  tell(asker, AskStatus{});
  EXPECT_TRUE(is_dropped(asker));
  const Fd greedy = connect(kAlice);
  tell(greedy, AskList{std::vector<std::string>(60'000)});
  EXPECT_TRUE(is_dropped(greedy));
  EXPECT_THAT(names_seen_by(kAlice), ElementsAre("a"));
}

TEST_F(Dispatching, ListsThatAreNotReadTakeLimitedMemory) {
  backend.on_list = [](Uid, auto&) {
    return Backend::Listings(40, {"host", {"app", {std::string(500'000, 'x')}}});
  };
  const Fd first = connect(kAlice);
  tell(first, AskList{});
  const Heard unread = hear(first).value();
  EXPECT_THAT(ask(kAlice, AskList{}).error, HasSubstr("too many lists"));
  EXPECT_EQ(ask(kBob, AskList{}).error, "");
}

TEST_F(Dispatching, TheFullestStatusFitsInItsPacket) {
  backend.machine_states.assign(600, {std::string(250, 'm'), "idle"});
  const std::string text(5000, 'x');
  std::vector<Fd> keepers;
  for (int i = 10; i < 74; ++i) {
    const std::vector<std::string> words(100, "123456789012345678901234567890123456");
    const Fd& keeper = keepers.emplace_back(connect(kRoot));
    ASSERT_EQ(ask(keeper, Begin{std::to_string(i) + text.substr(0, 62), {{words}}, text, words}).error, "");
    tell(keeper, Note{text, true});
  }
  EXPECT_EQ(status(kRoot).sessions.size(), 64U);
}

TEST_F(Dispatching, OnlyTheKeeperCanAnswerAnOrderAndOnlyASnapshotBringsItADescriptor) {
  const Fd keeper = start(kAlice, "a");
  const Fd forger = start(kBob, "b");
  const Fd asker = connect(kRoot);
  tell(asker, Order{"a@1001", Verb::kRemove}, asker.get());
  const Heard given = hear(keeper).value();
  EXPECT_FALSE(given.passed);
  const uint64_t ticket = std::get<Order>(given.message).ticket;
  tell(forger, Answer{.ticket = ticket});
  EXPECT_FALSE(hear(asker));
  tell(keeper, Answer{.outcome = Outcome::kNoSuchSession, .source_socket = "/mine", .ticket = ticket});
  const Answer answer = next(asker);
  EXPECT_EQ(answer.outcome, Outcome::kFailed);
  EXPECT_EQ(answer.source_socket, "");
  // A removal that failed has still freed the name.
  EXPECT_THAT(names_seen_by(kRoot), ElementsAre("b@1002"));
}

TEST_F(Dispatching, AnErrorStaysInTheStatusUntilTheSessionStartsAgain) {
  Fd keeper = start(kAlice, "a");
  tell(keeper, Note{"the disk is full", true});
  tell(keeper, Note{"something else"});
  EXPECT_EQ(status(kAlice).sessions.at(0).error, "the disk is full");
  ask(keeper, Begin{.name = "a", .new_stream = false});
  EXPECT_EQ(status(kAlice).sessions.at(0).error, "");

  const Fd asker = order(kAlice, "a");
  tell(keeper, Note{"the disk is gone", true});
  keeper.reset();
  settle();
  EXPECT_EQ(next(asker).error, "the session's keeper has ended, after this error: the disk is gone");
}

TEST_F(Dispatching, AKeeperIsWaitedForAsLongAsItMakesProgress) {
  const Fd keeper = start(kAlice, "a");
  const Fd asker = order(kAlice, "a");
  const Order first = next<Order>(keeper);
  ASSERT_TRUE(first.wants_progress);
  for (int turn = 0; turn < 10; ++turn) {
    sweep(50s);
    tell(keeper, Progress{});
    sweep(1s);
    next<Progress>(asker);
  }
  sweep(60s);
  EXPECT_THAT(next(asker).error, HasSubstr("the keeper of 'a' has not answered for 60 s"));

  tell(asker, Order{"a"});
  tell(keeper, Answer{.ticket = first.ticket});
  EXPECT_FALSE(hear(asker)) << "the late answer was taken for that of the next order";
}

TEST_F(Dispatching, AStoppedKeeperIsNamed) {
  const StoppedProcess process;
  const Fd keeper = start({kAlice.user, process.pid()}, "a");
  const Fd asker = order(kAlice, "a");
  sweep(kStoppedPatience - 1s);
  EXPECT_FALSE(hear(asker));
  sweep(1s);
  EXPECT_THAT(next(asker).error, HasSubstr("the keeper of 'a' " + process.remedy()));
  EXPECT_THAT(status(kAlice).sessions.at(0).error, HasSubstr(process.remedy()));
}

TEST_F(Dispatching, TheEndWaitsForASlowReaderButNotForAStoppedOrEndlessOne) {
  const StoppedProcess process;
  const Fd stopped = start({kAlice.user, process.pid()}, "stopped");
  const Fd slow = start(kAlice, "slow");
  const Fd endless = start(kAlice, "endless");
  const auto sessions = backend.sessions();
  for (const auto& session : sessions) session->now.backlog = 1000;
  std::string log;
  const MessageTap tap([&](const std::string& text) { log += text + "\n"; });
  loop.run(dispatcher.stop_working());
  EXPECT_THAT(ask(kBob, Begin{}).error, HasSubstr("the service is ending"));

  const Task<> ending = loop.spawn(dispatcher.await_readers());
  const auto read_for = [&](Nanos time) {
    for (; time > 0ns; time -= 5s) {
      sessions[1]->now.backlog -= std::min<size_t>(100, sessions[1]->now.backlog);
      --sessions[2]->now.backlog;
      sweep(5s);
    }
  };
  read_for(5s);
  EXPECT_THAT(log, HasSubstr("a trace will lack its end: the keeper of 'stopped' " + process.remedy()));
  read_for(50s);
  EXPECT_TRUE(ending.running());
  read_for(5s);
  EXPECT_FALSE(ending.running());
  EXPECT_FALSE(is_dropped(slow));
  EXPECT_THAT(log, HasSubstr("too slow"));
}

TEST(Access, GivesAnOutsiderNothingButTheirOwnPrograms) {
  const MessageTap quiet([](const std::string&) {});
  const SessionConfig wanted{
      {.patterns = {"app:*"}, .buffer_bytes = 1 << 30, .users = {Uid{0}}}, {}, {}, false, false, false, 1ms};
  const SessionConfig granted = permit(wanted, kAlice, "tracers");
  EXPECT_THAT(granted.sources.users, ElementsAre(kAlice.user));
  EXPECT_FALSE(granted.sources.kernel);
  EXPECT_EQ(granted.sources.buffer_bytes, wire::Start{}.buffer_bytes);
  EXPECT_EQ(granted.max_delay, kNever);
  EXPECT_TRUE(permit(wanted, kMember, "tracers").privileged());
}

TEST(Access, RefusesWhatIsAboveEachRank) {
  const MessageTap quiet([](const std::string&) {});
  const std::vector<SessionConfig> for_members{
      {.vms = {"web"}}, {{.patterns = {"sched:*"}}}, {{.stacks = {"sched"}}}};
  const std::vector<SessionConfig> for_root{{.vms = {"g=unix:x"}},       {.vms = {"pid:1"}},
                                            {.libvirt_uri = "test:///"}, {.install_agent = true},
                                            {{.probes = {"kprobe:f"}}},  {{.profile_hz = 99}}};
  for (const SessionConfig& config : for_members) {
    EXPECT_THROW(permit(config, kAlice, ""), Forbidden);
    EXPECT_NO_THROW(permit(config, kMember, ""));
  }
  for (const SessionConfig& config : for_root) {
    EXPECT_THROW(permit(config, kAlice, ""), Forbidden);
    EXPECT_THROW(permit(config, kMember, ""), Forbidden);
    EXPECT_NO_THROW(permit(config, kRoot, ""));
  }
  EXPECT_THROW(permit({.max_delay = -1s}, kMember, ""), UsageError);
}

}  // namespace
}  // namespace hvtrace::test
