// The Common Trace Format (LTTng, perf, Zephyr, barectf), through libbabeltrace2.
#include <list>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/ctf/graph.hpp"
#include "import/ctf/salvage.hpp"
#include "import/ctf/stream.hpp"
#include "import/importers.hpp"
#include "import/stage_relay.hpp"

namespace hvtrace::import {
namespace {

constexpr int kMaxFolderDepth = 8;
// Of parts of damaged streams. One takes a few milliseconds.
constexpr size_t kMostTrials = 4096;

struct SalvagedStream {
  const ctf::PieceFolder* folder;
  std::string path;
  std::vector<ctf::Piece> pieces;
};

void find_traces(const std::string& folder, int depth, std::vector<std::string>& found) {
  const std::vector<std::string> names = list_folder(folder);
  if (std::find(names.begin(), names.end(), "metadata") != names.end()) return found.push_back(folder);
  for (const std::string& name : names) {
    if (depth < kMaxFolderDepth) find_traces(std::string(folder).append("/").append(name), depth + 1, found);
  }
}

// The library reads every file beside the metadata that is not hidden or empty.
std::vector<std::string> streams_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : list_folder(folder)) {
    std::string path = std::string(folder).append("/").append(name);
    if (name != "metadata" && !name.starts_with('.') && bytes_in(path) > 0) paths.push_back(std::move(path));
  }
  return paths;
}

void require_read(const ctf::Outcome& outcome) {
  if (!outcome.failure.empty())
    throw Error("libbabeltrace2 cannot read it (" + outcome.failure + "); `babeltrace2` on it says more");
}

// These two run in the child.
void read_whole(Stage& stage, const std::vector<std::string>& folders) {
  std::list<ctf::StreamImporter> streams;
  require_read(ctf::read_folders(folders, [&] {
    return [&stream = streams.emplace_back(stage)](const bt_message* message) {
      stream.add(message);
      return true;
    };
  }));
}

void read_pieces(Stage& stage, const SalvagedStream& salvaged) {
  ctf::StreamImporter stream(stage);
  for (const ctf::Piece& piece : salvaged.pieces) {
    if (piece.events == 0) {
      const bool is_read_in_part = &piece != salvaged.pieces.data() && (&piece - 1)->end > piece.begin;
      stage.reject(
          salvaged.path.substr(salvaged.path.rfind('/') + 1) + ", byte " + std::to_string(piece.begin),
          is_read_in_part ? "the end of the packet that starts here is cut or damaged"
                          : format_count(piece.end - piece.begin) +
                                " bytes were skipped, since what they hold is cut or damaged");
      stream.note_damage();
      continue;
    }
    salvaged.folder->show(salvaged.path, piece);
    uint64_t events_left = piece.events;
    require_read(ctf::read_folders({salvaged.folder->path()}, [&] {
      return [&](const bt_message* message) {
        stream.add(message);
        return bt_message_get_type(message) != BT_MESSAGE_TYPE_EVENT || --events_left > 0;
      };
    }));
  }
}

// False if the fault is not in the streams.
bool read_damaged(Stage& stage, const std::vector<std::string>& traces, const Confinement& limits) {
  std::list<ctf::PieceFolder> folders;
  std::vector<SalvagedStream> streams;
  size_t trials_left = kMostTrials;
  bool has_damage = false;
  for (const std::string& trace : traces) {
    const ctf::PieceFolder& folder = folders.emplace_back(trace);
    if (!ctf::has_sound_metadata(folder)) return false;
    for (const std::string& path : streams_in(trace)) {
      const auto& pieces =
          streams.emplace_back(SalvagedStream{&folder, path, ctf::salvage(folder, path, trials_left)}).pieces;
      has_damage |= pieces.size() != 1 || pieces.front().end - pieces.front().begin != bytes_in(path) ||
                    pieces.front().events != UINT64_MAX;
    }
  }
  stage.start_over();
  read_confined(stage, limits, 8 * limits.input_bytes, [&](Stage& its_own) {
    for (const SalvagedStream& stream : streams) read_pieces(its_own, stream);
  });
  if (!has_damage)
    stage.warn("libbabeltrace2 cannot read it as a whole, so each stream was read by itself, with no index");
  if (trials_left == 0) stage.warn("it is damaged in too many places to look for more events in it");
  return true;
}

}  // namespace

void import_ctf(Stage& stage) {
  std::string path = stage.options().path;
  // A file of the trace stands for its folder.
  if (::access((path + "/.").c_str(), F_OK) != 0)
    path = path.find('/') == std::string::npos ? "." : path.substr(0, path.rfind('/') + 1);
  std::vector<std::string> folders;
  find_traces(path, 0, folders);
  if (folders.empty())
    throw Error(
        "a CTF trace is a folder with a file named metadata, and there is none; put that beside the data");

  stage.take_counter_as_period();
  Confinement limits{"libbabeltrace2"};
  for (const std::string& folder : folders) {
    ctf::check_metadata(folder);
    limits.input_bytes += bytes_in(folder + "/metadata");
    for (const std::string& stream : streams_in(folder)) limits.input_bytes += bytes_in(stream);
  }
  try {
    // An event takes at least a bit.
    read_confined(stage, limits, 8 * limits.input_bytes,
                  [&](Stage& its_own) { read_whole(its_own, folders); });
  } catch (const UsageError&) {
    throw;
  } catch (const Error&) {
    if (!read_damaged(stage, folders, limits)) throw;
  }
}

}  // namespace hvtrace::import
