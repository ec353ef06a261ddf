// A client's and a keeper's side: their waits, their notes, and a stream that they cannot trust.
#include "service/client.hpp"

#include <gmock/gmock.h>

#include <future>

#include "file/definition_codec.hpp"
#include "service/keeper_notes.hpp"
#include "service/mock_service.hpp"
#include "service/passing.hpp"
#include "service/stopped_process.hpp"
#include "support/programs.hpp"

namespace hvtrace::test {
namespace {

using namespace service;
using testing::HasSubstr;

auto throws(const std::string& text) { return testing::ThrowsMessage<Error>(HasSubstr(text)); }

// The test plays the service.
class Asking : public testing::Test {
 protected:
  Connection connect(const ClientLimits& limits) {
    auto [near, far] = socket_pair(SOCK_SEQPACKET);
    server = std::move(far);
    return {loop, std::move(near), limits};
  }

  EventLoop loop;
  Fd server;
};

TEST_F(Asking, GivesUpOnARequestThatIsNotReadAndSkipsItsLateAnswer) {
  Connection connection = connect({.unread = 1ns});
  EXPECT_THAT([&] { loop.run(connection.ask(AskStatus{})); },
              throws("the service (process " + std::to_string(::getpid()) + ") has not answered"));
  send(server, Answer{.error = "late"});
  send(server, Answer{.error = "right"});
  EXPECT_EQ(std::get<Answer>(loop.run(connection.ask(AskStatus{})).message).error, "right");
}

TEST_F(Asking, GoesOnWhileThereIsProgress) {
  Connection connection = connect({.unread = 1s, .answer = 1s});
  int reports = 0;
  const EventLoop::Handle reporting = loop.every(
      100ms, [&] { send(server, ++reports < 16 ? Message{Progress{}} : Answer{.error = "done"}); });
  EXPECT_EQ(std::get<Answer>(loop.run(connection.ask(Order{})).message).error, "done");
}

TEST_F(Asking, AKeepersErrorAndAnswerOutlastAFullSocket) {
  Connection connection = connect({});
  for (int i = 0; i < 20'000; ++i) connection.tell(Note{std::string(1000, 'x')});
  connection.tell(Note{"error", true});
  connection.tell(Answer{});
  Note last;
  bool answered = false;
  const EventLoop::Handle reading = loop.on_readable(server.get(), [&] {
    while (const auto heard = MockService::hear(server)) {
      answered = std::holds_alternative<Answer>(heard->message);
      if (!answered) last = std::get<Note>(heard->message);
    }
  });
  EXPECT_TRUE(loop.run_until([&] { return answered; }, 60s));
  EXPECT_EQ(last.text, "error");
}

class Reading : public testing::Test, public Sink {
 protected:
  void write(const SharedBatch& batch) override { records += batch->events.size(); }
  void flush() override { flushed = records; }
  void finish() override { ADD_FAILURE() << "a stream with no end was finished"; }

  void put(StreamMessage type, std::string content) {
    const Word head = raw(type) | Word{content.size()} << 32;
    content.resize(words_for(content.size()) * sizeof(Word));
    ASSERT_TRUE(write_all(ends.first.get(),
                          std::string(reinterpret_cast<const char*>(&head), sizeof head) + content));
  }
  void put_words(StreamMessage type, const std::vector<Word>& words) {
    put(type, {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)});
  }
  void put_span(Word error, Word duration) {
    std::string content;
    for (const Definition& definition : std::vector<Definition>{
             MachineInfo{}, SourceInfo{}, LaneInfo{},
             SchemaInfo{{}, {"a", "b", EventKind::kSpan, {{"dur", FieldType::kDuration}}}}})
      hvt::append_definition(content, definition);
    put(StreamMessage::kDefinition, content);
    put_words(StreamMessage::kEvents, {1, error, 0, Word{1} << 32, duration});
  }

  std::pair<Fd, Fd> ends = make_stream();
  StreamReader reader{std::move(ends.second), *this};
  size_t records = 0;
  size_t flushed = 0;
};

TEST_F(Reading, KeepsWhatCameFromAWriterThatIsStopped) {
  const StoppedProcess writer;
  put_span(0, 0);
  EXPECT_THAT(
      [&] {
        read_whole(reader, *this, {"it", writer.pid()}, {.stopped = 1ns});
      },
      throws(writer.remedy()));
  EXPECT_EQ(flushed, 1U);
}

TEST_F(Reading, ThrowsTheWritersError) {
  StreamWriter(std::move(ends.first)).fail("the file is damaged");
  EXPECT_THAT([&] { read_whole(reader, *this, {"it", kNoPid}); }, throws("the file is damaged"));
}

TEST_F(Reading, RefusesASpanThatEndsBeforeItBegins) {
  put_span(0, UINT64_MAX);
  EXPECT_THROW(reader.read(), ProtocolError);
}

TEST_F(Reading, RefusesABoundThatWouldOverflow) {
  put_span(INT64_MAX, 0);
  EXPECT_THROW(reader.read(), ProtocolError);
}

TEST_F(Reading, RefusesAHorizonThatWouldOverflow) {
  put_words(StreamMessage::kHorizon, {INT64_MAX});
  EXPECT_THROW(reader.read(), ProtocolError);
}

TEST(Keeping, NotesMakeWayForWarningsAndAreCounted) {
  KeeperNotes notes;
  notes.add("warning: first");
  for (int i = 0; i < 300; ++i) notes.add("wrote " + std::to_string(i));
  notes.add("warning: last");
  const std::vector<std::string> told = notes.take();
  ASSERT_LT(told.size(), kMaxNotesInAnswer);
  EXPECT_THAT(told.front(), testing::EndsWith(": " + std::to_string(302 - (told.size() - 1))));
  EXPECT_EQ(told[1], "warning: first");
  EXPECT_EQ(told.back(), "warning: last");
  EXPECT_THAT(notes.take(), testing::IsEmpty());
}

TEST(Keeping, OnlyAThreadThatRunsIsProgress) {
  std::promise<void> disk;
  const std::future<void> writer =
      std::async(std::launch::async, [written = disk.get_future()] { written.wait(); });
  ThreadProgress progress;
  // The other thread soon waits, and this one's own work does not count.
  int quiet = 0;
  EXPECT_TRUE(eventually([&] { return (quiet = progress.has_advanced() ? 0 : quiet + 1) == 5; }));
  disk.set_value();
  writer.wait();
  EXPECT_TRUE(eventually([&] { return progress.has_advanced(); }));
}

}  // namespace
}  // namespace hvtrace::test
