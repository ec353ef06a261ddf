// An output that is a folder of files, as a CTF trace is.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/output_file.hpp"

namespace hvtrace {

// It holds one main file, whose lock stands for the folder, numbered parts, and subfolders with the same. As
// with an OutputFile, an older trace in it stays until the first write, and a new folder that stays empty is
// removed again. Every file is opened in the folder's descriptor, never by its path.
class OutputFolder {
 public:
  static constexpr std::string_view kMainFile = "metadata";
  static constexpr std::string_view kSubfolderPrefix = "kernel_";

  // Throws Error, which may be OutputTaken, also if the folder holds files that are not a trace's.
  explicit OutputFolder(const std::string& path, OldOutput old = OldOutput::kOverwrite);

  // Both throw as OutputFile::write does. A part's file is made at its first write, and so is a subfolder,
  // whose name starts with kSubfolderPrefix.
  void write_main(std::string_view bytes, const std::string& subfolder = {});
  void write_part(size_t number, std::string_view bytes, const std::string& subfolder = {});
  // As OutputFile::close, for the whole.
  void close();

  uint64_t size() const;

 private:
  // Removes the folder if it is new and empty.
  struct Held {
    ~Held();

    OutputPlace place;
    std::shared_ptr<const Fd> fd;
    bool created = false;
  };

  // `name` may have a subfolder's in front.
  OutputFile open(const std::string& name, OldOutput old);
  void write(const std::string& subfolder, const std::string& file, std::string_view bytes);
  Fd open_old_subfolder(const std::string& name) const;
  void remove_old_parts();

  Held folder_;
  std::map<std::string, std::shared_ptr<const Fd>> subfolders_;
  std::map<std::string, OutputFile> files_;  // By name.
  bool started_ = false;
};

}  // namespace hvtrace
