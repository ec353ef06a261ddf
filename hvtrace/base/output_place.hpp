// Finds and opens outputs, so that no other user decides what is written, or gets to read it.
//
// A path is walked one name at a time, each looked up in the open folder before it, and whatever is judged is
// judged by its descriptor. Changing the path meanwhile therefore gains nothing. Under sudo, each function
// here acts with the caller's rights.
//
// Root, and the caller of sudo, follow only their own links and root's, and write only into their own files.
// Any other user does so only in folders that everyone may write to, such as /tmp, and elsewhere leaves it to
// the permissions.
#pragma once

#include <memory>
#include <string>

#include "base/error.hpp"
#include "base/handles.hpp"

namespace hvtrace {

// What to do if an output exists already.
enum class OldOutput : uint8_t { kOverwrite, kRefuse };

// Another writer has the output, or it exists and OldOutput::kRefuse was asked for.
class OutputTaken : public Error {
 public:
  using Error::Error;
};

// A name in an open folder, which need not exist yet.
struct OutputPlace {
  std::string path;  // As the user gave it.
  std::shared_ptr<const Fd> folder;
  std::string name;
  bool is_proc_link = false;  // As /proc/self/fd/1 is. It stands for an open file, which may have no name.

  // Removes the name if it is still this file's, or this empty folder's.
  void remove(const Fd& file) const noexcept;
};

struct OpenedOutput {
  Fd fd;
  bool created = false;
  bool inherited = false;  // It is one of the descriptors that hvtrace was started with.
};

// Follows links up to a name that is none. These four throw Error.
OutputPlace find_place(const std::string& path);
// The same for a file that stands in for `path`, whose name the place and its errors then have.
OutputPlace find_place(const std::string& stand_in, const std::string& path);
// For writing, with its content as it is. What is new is for its owner alone.
OpenedOutput open_output_file(const OutputPlace& place, OldOutput old);
OpenedOutput open_output_folder(const OutputPlace& place, OldOutput old);

// A path that leads to this very file while the descriptor is open, whatever becomes of its name.
std::string descriptor_path(const Fd& file);
// The path that the file was opened by, after any renaming. Empty if that has been deleted.
std::string present_path(const Fd& file);

}  // namespace hvtrace
