#include "import/ctf/salvage.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "import/confined.hpp"
#include "import/ctf/fields.hpp"
#include "import/ctf/graph.hpp"
#include "import/input.hpp"

namespace hvtrace::import::ctf {
namespace {

// Both orders of bytes.
constexpr std::array<std::string_view, 2> kPacketMagics{"\xc1\x1f\xfc\xc1", "\xc1\xfc\x1f\xc1"};
// A packet's size is among its first bytes.
constexpr size_t kLongestPacketHead = 96;
constexpr uint64_t kLargestCutPacket = uint64_t{64} << 20;
constexpr size_t kBlockBytes = size_t{1} << 20;
// In a stream with no packets, a place is taken for the start of an event if so many events follow it, or at
// least a few and then the file's end. It is shown so many bytes for that.
constexpr size_t kEventsThatProveAStart = 16;
constexpr size_t kEventsThatProveAnEnd = 4;
constexpr uint64_t kBytesToProveAStart = 8192;

// What the library made of a piece.
struct Trial {
  struct Print {
    uint64_t ticks;
    uint64_t hash;
    bool operator==(const Print&) const = default;
  };

  bool opened = false;
  bool whole = false;
  uint64_t events = 0;
  std::vector<Print> prints{};  // Of as many of the first events as were asked for.
};

Trial::Print print_of(const bt_message* message, Draft& draft, std::vector<Word>& words) {
  const bt_event* event = bt_message_event_borrow_event_const(message);
  draft.start("", "", EventKind::kInstant);
  for (const bt_field* part :
       {bt_event_borrow_common_context_field_const(event),
        bt_event_borrow_specific_context_field_const(event), bt_event_borrow_payload_field_const(event)})
    add_field(draft, "", part);
  words.assign(1, bt_event_class_get_id(bt_event_borrow_class_const(event)));
  draft.append_payload_to(words);
  const bool timed = bt_message_event_borrow_stream_class_default_clock_class_const(message) != nullptr;
  return {
      timed ? bt_clock_snapshot_get_value(bt_message_event_borrow_default_clock_snapshot_const(message)) : 0,
      std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)})};
}

// The child reports as it goes, so what it read before a crash still counts.
Trial try_folder(const PieceFolder& folder, uint64_t bytes, uint64_t wanted_prints) {
  enum Report : char { kEvents, kPrint, kOpened, kWhole };
  constexpr uint64_t kEventsOfReport = 64;
  const auto job = [&](const Send& send) {
    const auto report = [&](Report kind, const auto& value) {
      send(std::string(1, kind).append(reinterpret_cast<const char*>(&value), sizeof value));
    };
    uint64_t events = 0;
    Draft draft;
    std::vector<Word> words;
    const Outcome outcome = read_folders({folder.path()}, [&] {
      return [&](const bt_message* message) {
        if (bt_message_get_type(message) != BT_MESSAGE_TYPE_EVENT) return true;
        if (events < wanted_prints) report(kPrint, print_of(message, draft, words));
        if (++events % kEventsOfReport == 0) report(kEvents, events);
        // An event takes at least a bit.
        if (events > 8 * bytes) throw Error("it reads without end");
        return true;
      };
    });
    report(kEvents, events);
    if (outcome.opened) report(outcome.failure.empty() ? kWhole : kOpened, events);
  };
  Trial trial;
  try {
    run_confined({"libbabeltrace2", bytes}, job, [&](std::string_view message) {
      if (message.size() <= sizeof(uint64_t)) return;
      if (message.front() == kPrint) return trial.prints.push_back(load<Trial::Print>(message, 1));
      trial.events = load<uint64_t>(message, 1);
      trial.opened |= message.front() != kEvents || trial.events > 0;
      trial.whole = message.front() == kWhole;
    });
  } catch (const Error&) {
    trial.whole = false;
  }
  return trial;
}

class Salvager {
 public:
  Salvager(const PieceFolder& folder, const std::string& stream, size_t& trials_left)
      : folder_(folder),
        stream_(stream),
        file_(::open(stream.c_str(), O_RDONLY | O_CLOEXEC)),
        size_(bytes_in(stream)),
        trials_left_(trials_left) {}

  std::vector<Piece> run() {
    // A stream that is whole costs nothing of the allowance.
    ++trials_left_;
    const Trial all = attempt({0, size_});
    if (all.whole) return {{0, size_}};
    const std::vector<uint64_t> packets = find_packets();
    if (!packets.empty()) {
      add_damage(0, packets.front());
      take_packets(packets, size_);
    } else if (all.opened || !take_packet(0, size_)) {
      take_events();
    }
    return std::move(pieces_);
  }

 private:
  Trial attempt(const Piece& piece, uint64_t wanted_prints = 0, char filler = 0) {
    if (trials_left_ == 0) return {};
    --trials_left_;
    folder_.show(stream_, piece, filler);
    return try_folder(folder_, piece.end - piece.begin + piece.padding, wanted_prints);
  }

  std::string read(uint64_t offset, uint64_t bytes) const {
    std::string text(std::min(bytes, size_ - offset), '\0');
    text.resize(static_cast<size_t>(
        std::max<ssize_t>(0, ::pread(file_.get(), text.data(), text.size(), static_cast<off_t>(offset)))));
    return text;
  }

  uint64_t after_zeros(uint64_t begin, uint64_t end) const {
    for (; begin < end; begin += kBlockBytes) {
      const size_t found = read(begin, std::min<uint64_t>(kBlockBytes, end - begin)).find_first_not_of('\0');
      if (found != std::string::npos) return begin + found;
    }
    return end;
  }

  void add_damage(uint64_t begin, uint64_t end) {
    if (after_zeros(begin, end) == end) return;
    if (!pieces_.empty() && pieces_.back().events == 0 && pieces_.back().end == begin)
      return void(pieces_.back().end = end);
    pieces_.push_back({.begin = begin, .end = end, .events = 0});
  }

  // Neighbours are read as one, since a packet's count of discarded events continues that of the one before.
  void add_whole(uint64_t begin, uint64_t end) {
    if (!pieces_.empty() && pieces_.back().events == UINT64_MAX && pieces_.back().end == begin)
      return void(pieces_.back().end = end);
    pieces_.push_back({begin, end});
  }

  std::vector<uint64_t> find_packets() const {
    std::vector<uint64_t> starts;
    for (uint64_t offset = 0; offset < size_; offset += kBlockBytes) {
      const std::string block = read(offset, kBlockBytes + kPacketMagics[0].size() - 1);
      for (const std::string_view magic : kPacketMagics) {
        for (size_t at = 0; (at = block.find(magic, at)) != std::string::npos; ++at)
          starts.push_back(offset + at);
      }
    }
    std::sort(starts.begin(), starts.end());
    return starts;
  }

  // Halves the packets until each half is read whole, or is one packet.
  void take_packets(std::span<const uint64_t> starts, uint64_t end) {
    if (trials_left_ == 0) return add_damage(starts.front(), end);
    if (attempt({starts.front(), end}).whole) return add_whole(starts.front(), end);
    if (starts.size() == 1)
      return take_packet(starts.front(), end) ? void() : add_damage(starts.front(), end);
    take_packets(starts.first(starts.size() / 2), starts[starts.size() / 2]);
    take_packets(starts.subspan(starts.size() / 2), end);
  }

  // Every number in a packet's head that could be its size.
  std::set<uint64_t> possible_sizes(uint64_t begin, uint64_t length) const {
    const std::string head = read(begin, std::min<uint64_t>(length, kLongestPacketHead));
    std::set<uint64_t> sizes;
    for (size_t at = 0; at + sizeof(uint32_t) <= head.size(); ++at) {
      for (const uint32_t bits : {load<uint32_t>(head, at), __builtin_bswap32(load<uint32_t>(head, at))}) {
        if (bits % 8 == 0 && bits / 8 > at + sizeof bits && bits / 8 <= std::max(length, kLargestCutPacket))
          sizes.insert(bits / 8);
      }
    }
    return sizes;
  }

  // For a packet that is cut, damaged inside, or followed by something else. Where packets have no magic
  // number, it is a run of them that have one size. False if the library accepts no size for it.
  bool take_packet(uint64_t begin, uint64_t end) {
    for (const uint64_t size : possible_sizes(begin, end - begin)) {
      if (size > end - begin) {
        if (take_cut_packet({begin, end, size - (end - begin)})) return true;
        continue;
      }
      const Trial first = attempt({begin, begin + size});
      if (!first.opened) continue;
      if (!first.whole) {
        // The last event that was read may be the one that is damaged.
        if (first.events > 1) pieces_.push_back({begin, begin + size, 0, first.events - 1});
        add_damage(begin, end);
        return true;
      }
      const uint64_t last = end - (end - begin) % size;
      const uint64_t rest = last > begin + size && attempt({begin, last}).whole ? last : begin + size;
      add_whole(begin, rest);
      if (after_zeros(rest, end) < end && !take_packet(rest, end)) add_damage(rest, end);
      return true;
    }
    return false;
  }

  // The events that read alike whatever fills the packet up are made of the file's own bytes.
  bool take_cut_packet(Piece piece) {
    const Trial zeros = attempt(piece, piece.end - piece.begin);
    if (!zeros.opened) return false;
    const Trial ones = attempt(piece, piece.end - piece.begin, '\xff');
    const auto differs =
        std::mismatch(zeros.prints.begin(), zeros.prints.end(), ones.prints.begin(), ones.prints.end());
    piece.events = static_cast<uint64_t>(differs.first - zeros.prints.begin());
    if (piece.events > 0) pieces_.push_back(piece);
    const bool lacks_only_padding = zeros.whole && ones.whole && zeros.prints == ones.prints;
    if (!lacks_only_padding) pieces_.push_back({.begin = piece.begin, .end = piece.end, .events = 0});
    return true;
  }

  // Bytes that only happen to read as an event give it a time that does not fit the others.
  bool starts_event(uint64_t offset) {
    const uint64_t end = std::min(offset + kBytesToProveAStart, size_);
    const Trial trial = attempt({offset, end}, kEventsThatProveAStart);
    if (trial.prints.size() < (end == size_ && trial.whole ? kEventsThatProveAnEnd : kEventsThatProveAStart))
      return false;
    std::vector<uint64_t> gaps;
    for (size_t i = 1; i < trial.prints.size(); ++i) {
      if (i == 1 || trial.prints[i].ticks >= trial.prints[i - 1].ticks)
        gaps.push_back(trial.prints[i].ticks - trial.prints[i - 1].ticks);
    }
    return gaps.size() > 1 && gaps.front() / 4 <= *std::max_element(gaps.begin() + 1, gaps.end());
  }

  // The events from `begin` up to the first that cannot be read.
  Piece longest_run(uint64_t begin) {
    uint64_t length = std::min(8 * kBytesToProveAStart, size_ - begin);
    Trial trial = attempt({begin, begin + length});
    while (length < size_ - begin) {
      const uint64_t longer = std::min(2 * length, size_ - begin);
      const Trial further = attempt({begin, begin + longer});
      if (further.events <= trial.events) break;
      trial = further;
      length = longer;
    }
    if (trial.whole && begin + length == size_) return {begin, size_};
    // The least length that still has them all.
    for (uint64_t too_short = 0; too_short + 1 < length && trials_left_ > 0;) {
      const uint64_t middle = too_short + (length - too_short) / 2;
      (attempt({begin, begin + middle}).events >= trial.events ? length : too_short) = middle;
    }
    return {begin, trial.events > 0 ? begin + length : begin, 0, trial.events};
  }

  // For a stream with no packets, as a serial line carries it.
  void take_events() {
    for (uint64_t offset = 0, start = 0; start < size_; offset = start = pieces_.back().end) {
      // At the very start one event will do, since a short file has no more to show.
      const auto starts_file = [&] {
        return start == 0 && attempt({0, std::min(kBytesToProveAStart, size_)}).events > 0;
      };
      while (start < size_ && trials_left_ > 0 && !starts_file() && !starts_event(start))
        start = std::max(start + 1,
                         after_zeros(start, size_) - std::min(after_zeros(start, size_), kLongestPacketHead));
      const Piece run = start < size_ ? longest_run(start) : Piece{.events = 0};
      if (run.events == 0) return add_damage(offset, size_);
      if (!pieces_.empty()) {
        // What was lost may have been the end of the event before, which then took its last bytes from
        // another.
        if (--pieces_.back().events == 0) pieces_.back().end = start;
        if (pieces_.back().events > 0) pieces_.push_back({.begin = offset, .end = start, .events = 0});
      } else {
        add_damage(offset, start);
      }
      pieces_.push_back(run);
    }
  }

  const PieceFolder& folder_;
  const std::string& stream_;
  Fd file_;
  uint64_t size_;
  size_t& trials_left_;
  std::vector<Piece> pieces_;
};

}  // namespace

PieceFolder::PieceFolder(const std::string& trace) {
  if (::symlink(std::filesystem::absolute(trace + "/metadata").c_str(), (folder_ / "metadata").c_str()) != 0)
    throw_errno("cannot make a link in " + folder_.path());
}

void PieceFolder::show(const std::string& stream, const Piece& piece, char filler) const {
  const std::string path = folder_ / "stream";
  ::unlink(path.c_str());
  const auto fail = [&] {
    throw_errno("cannot copy a part of it to " + folder_.path(), "set TMPDIR to a folder with room");
  };
  if (piece.begin == 0 && piece.end == bytes_in(stream) && piece.padding == 0) {
    if (::symlink(std::filesystem::absolute(stream).c_str(), path.c_str()) != 0) fail();
    return;
  }
  const Fd from{::open(stream.c_str(), O_RDONLY | O_CLOEXEC)};
  const Fd to{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
  for (auto offset = static_cast<off_t>(piece.begin); static_cast<uint64_t>(offset) < piece.end;) {
    if (::sendfile(to.get(), from.get(), &offset, piece.end - static_cast<uint64_t>(offset)) <= 0) fail();
  }
  const auto size = static_cast<off_t>(piece.end - piece.begin + piece.padding);
  if (filler == 0 ? ::ftruncate(to.get(), size) != 0
                  : !write_all(to.get(), std::string(piece.padding, filler)))
    fail();
}

std::vector<Piece> salvage(const PieceFolder& folder, const std::string& stream, size_t& trials_left) {
  return Salvager(folder, stream, trials_left).run();
}

bool has_sound_metadata(const PieceFolder& folder) { return try_folder(folder, 0, 0).opened; }

}  // namespace hvtrace::import::ctf
