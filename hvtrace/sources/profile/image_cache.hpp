// Finds the file behind a process's code, and remembers in bounded memory what was read from it.
#pragma once

#include <map>
#include <unordered_map>

#include "base/units.hpp"
#include "sources/profile/elf_image.hpp"
#include "sources/profile/process_table.hpp"

namespace hvtrace {

class ImageCache {
 public:
  // For an address in `region`, which `process` has mapped. The function is never empty: one with no name is
  // "FILE+0xOFFSET". The result is valid until the next call.
  const CodePlace& describe(const Process& process, const CodeRegion& region, uint64_t address, Nanos now);

 private:
  struct FileKey {
    uint64_t device;
    uint64_t inode;
    std::string path;

    auto operator<=>(const FileKey&) const = default;
  };
  struct Entry {
    std::shared_ptr<LoadedImage> image;
    std::pair<int64_t, int64_t> version;  // The file's size and the time of its last change.
  };
  struct PlaceHash {
    size_t operator()(const std::pair<uint64_t, uint64_t>& key) const { return key.first << 40 ^ key.second; }
  };

  std::shared_ptr<LoadedImage> find(const Process& process, const CodeRegion& region, Nanos now);
  size_t make_room(Nanos now);

  std::map<FileKey, Entry> files_;
  uint64_t images_loaded_ = 0;
  std::unordered_map<std::pair<uint64_t, uint64_t>, CodePlace, PlaceHash> places_;  // By image and offset.
  CodePlace unread_;
};

}  // namespace hvtrace
