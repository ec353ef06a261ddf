// Runs libbabeltrace2 over traces. It can crash or hang on a damaged one, so call this in a confined child.
#pragma once

#include <babeltrace2/babeltrace.h>

#include <functional>
#include <string>
#include <vector>

namespace hvtrace::import::ctf {

// Gets the messages of one data stream. It returns false once it wants no more, and may throw.
using StreamReader = std::function<bool(const bt_message*)>;

struct Outcome {
  bool opened = false;    // The library accepted the metadata, and the sizes of all packets.
  std::string failure{};  // Empty if it read all that was wanted.
};

// Each folder has a file named metadata. Streams are read side by side, each by a reader of its own.
Outcome read_folders(const std::vector<std::string>& folders,
                     const std::function<StreamReader()>& make_reader);

// Throws Error for metadata that the library would hang on, or is too old for.
void check_metadata(const std::string& folder);

}  // namespace hvtrace::import::ctf
