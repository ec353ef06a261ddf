#include "sources/profile/image_cache.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <algorithm>

#include <array>
#include <charconv>

#include "base/files.hpp"

namespace hvtrace {

struct LoadedImage {
  ElfImage elf;
  uint64_t serial;
  Nanos used;
};

namespace {

constexpr size_t kAllImagesBytes = size_t{128} << 20;
constexpr size_t kOneImageBytes = size_t{64} << 20;
constexpr size_t kMaxImages = 1024;
constexpr size_t kMaxPlaces = 32'768;
// An image stays at least this long after its last use, so that large ones do not push each other out.
constexpr Nanos kLeastStay = 10s;
constexpr Nanos kRetryAfter = 1s;
constexpr size_t kMaxFileNameBytes = 128;

std::string hex_digits(uint64_t number) {
  std::array<char, 16> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, 16).ptr};
}

// The path is another user's, so it is opened for reading only once it is known to be that regular file.
// Devices are not compared, because overlays and subvolumes give stat another than the mapping's.
Fd open_if_inode(const std::string& path, uint64_t inode) {
  const Fd place(::open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat info {};
  if (::fstat(place.get(), &info) != 0 || !S_ISREG(info.st_mode) || info.st_ino != inode) return {};
  const std::string again = "/proc/self/fd/" + std::to_string(place.get());
  return Fd(::open(again.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

// Every process of this one's word size has the same, and its section headers come last.
Fd copy_of_vdso() {
  const auto* start = std::bit_cast<const Elf64_Ehdr*>(::getauxval(AT_SYSINFO_EHDR));
  if (start == nullptr) return {};
  Fd copy(::memfd_create("vdso", MFD_CLOEXEC));
  const size_t bytes = start->e_shoff + size_t{start->e_shnum} * start->e_shentsize;
  return write_all(copy.get(), {reinterpret_cast<const char*>(start), bytes}) ? std::move(copy) : Fd();
}

// The first way also reaches a deleted file. Once the process is gone, its parent most likely has the same
// mounts.
Fd open_mapped(const Process& process, const CodeRegion& region) {
  const MappedFile& file = *region.file;
  if (file.path == "[vdso]") return region.start > UINT32_MAX ? copy_of_vdso() : Fd();
  const auto folder = [](Pid pid) { return "/proc/" + std::to_string(raw(pid)); };
  for (const std::string& path :
       {folder(process.pid) + "/map_files/" + hex_digits(region.start) + "-" + hex_digits(region.end),
        folder(process.pid) + "/root" + file.path, folder(process.parent) + "/root" + file.path, file.path}) {
    if (Fd opened = open_if_inode(path, file.inode)) return opened;
  }
  return {};
}

std::string file_and_offset(std::string_view path, uint64_t offset) {
  constexpr std::string_view kDeleted = " (deleted)";
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  return std::string(path.substr(path.rfind('/') + 1, kMaxFileNameBytes)) + "+0x" + hex_digits(offset);
}

}  // namespace

// Returns how many bytes a new image may take.
size_t ImageCache::make_room(Nanos now) {
  size_t bytes = 0;
  for (const auto& [key, entry] : files_) bytes += entry.image->elf.bytes();
  while (files_.size() >= kMaxImages || bytes + kOneImageBytes > kAllImagesBytes) {
    const auto oldest =
        std::ranges::min_element(files_, {}, [](auto& one) { return one.second.image->used; });
    if (now - oldest->second.image->used < kLeastStay && files_.size() < kMaxImages) break;
    bytes -= oldest->second.image->elf.bytes();
    files_.erase(oldest);
  }
  return std::min(kOneImageBytes, kAllImagesBytes - std::min(bytes, kAllImagesBytes));
}

std::shared_ptr<LoadedImage> ImageCache::find(const Process& process, const CodeRegion& region, Nanos now) {
  MappedFile& file = *region.file;
  if (std::shared_ptr<LoadedImage> known = file.image.lock()) return known;
  if (now < file.missed_at + kRetryAfter) return nullptr;
  const FileKey key{file.device, file.inode, file.path};
  const Fd opened = open_mapped(process, region);
  if (struct stat info{}; ::fstat(opened.get(), &info) == 0) {
    // A program that is built again often has the same inode. The vDSO has none, and never changes.
    const std::pair<int64_t, int64_t> version{
        info.st_size, file.inode == 0 ? 0 : info.st_mtim.tv_sec ^ info.st_mtim.tv_nsec << 32};
    if (!files_.contains(key) || files_.at(key).version != version) {
      files_.erase(key);
      const size_t room = make_room(now);
      files_[key] = {
          std::make_shared<LoadedImage>(LoadedImage{ElfImage(opened, room), ++images_loaded_, now}), version};
    }
  }
  const auto found = files_.find(key);
  if (found == files_.end()) {
    file.missed_at = now;
    return nullptr;
  }
  file.image = found->second.image;
  return found->second.image;
}

const CodePlace& ImageCache::describe(const Process& process, const CodeRegion& region, uint64_t address,
                                      Nanos now) {
  // Code that a program made itself, as a JIT compiler does.
  if (!region.file) return unread_ = {"[anonymous]"};
  const uint64_t offset = address - region.start + region.offset;
  const std::shared_ptr<LoadedImage> image = find(process, region, now);
  if (!image) return unread_ = {file_and_offset(region.file->path, offset)};
  image->used = now;
  if (places_.size() == kMaxPlaces) places_.clear();
  const auto [known, is_new] = places_.try_emplace({image->serial, offset});
  CodePlace& place = known->second;
  if (is_new) place = image->elf.describe(offset);
  if (place.function.empty()) place.function = file_and_offset(region.file->path, place.start);
  return place;
}

}  // namespace hvtrace
