#include "import/trace_dat_cut.hpp"

#include <fcntl.h>

#include <cstring>
#include <filesystem>

#include "base/error.hpp"
#include "import/confined.hpp"
#include "import/input.hpp"
#include "sources/kernel/trace_page.hpp"

namespace hvtrace::import {
namespace {

using namespace std::string_view_literals;

// With the version, and the byte that says little-endian.
constexpr std::string_view kVersion6 = "\x17\x08\x44tracing6\0\0"sv;
constexpr std::string_view kOptionsWord = "options  \0"sv;
constexpr std::string_view kEventsWord = "flyrecord\0"sv;
constexpr size_t kPageSizeAt = 14;
constexpr size_t kWordSizeAt = 13;
constexpr uint64_t kLargestPage = uint64_t{16} << 20;
constexpr uint32_t kMostTracedCpus = 8192;

// Where one CPU's pages lie.
struct CpuPages {
  uint64_t offset;
  uint64_t bytes;
};

// Moves to the table of CPUs, and returns their count. The count stands right before the options, or before
// the table if there are none.
std::optional<uint32_t> skip_to_cpus(ByteStream& bytes) {
  constexpr size_t kOverlap = sizeof(uint32_t) + kEventsWord.size();
  for (std::string_view ahead; (ahead = bytes.peek(2 * kOverlap)).size() >= 2 * kOverlap;) {
    const size_t found =
        std::min(ahead.find(kOptionsWord, sizeof(uint32_t)), ahead.find(kEventsWord, sizeof(uint32_t)));
    if (found == std::string_view::npos) {
      bytes.skip(ahead.size() - kOverlap);
      continue;
    }
    const auto count = load<uint32_t>(ahead, found - sizeof(uint32_t));
    bytes.skip(found);
    if (bytes.take(kOptionsWord.size()) == kEventsWord) return count;
    // Each option is an id and a size. The id 0 ends them.
    for (std::string_view head; (head = bytes.peek(6)).size() >= 6 && load<uint16_t>(head, 0) != 0;) {
      if (load<uint32_t>(head, 2) > ByteStream::kMaxLineBytes) return std::nullopt;
      bytes.take(6 + load<uint32_t>(head, 2));
    }
    bytes.take(sizeof(uint16_t));
    return bytes.take(kEventsWord.size()) == kEventsWord ? std::optional(count) : std::nullopt;
  }
  return std::nullopt;
}

// Makes a whole page of the one that is cut at the end of the file, with the events that are left of it.
// Returns how many of the file's bytes that page keeps, or 0.
uint64_t complete_page(const Fd& file, uint64_t offset, uint64_t left, uint64_t page) {
  constexpr size_t kUsedAt = 8;
  constexpr uint64_t kUsedMask = (1U << 27) - 1;
  if (left < TracePage::kHeaderBytes || page > kLargestPage) return 0;
  std::string bytes(left, '\0');
  if (::pread(file.get(), bytes.data(), left, static_cast<off_t>(offset)) != std::ssize(bytes)) return 0;
  const auto set_used = [&](uint64_t used) { std::memcpy(bytes.data() + kUsedAt, &used, sizeof used); };
  set_used(std::min(load<uint64_t>(bytes, kUsedAt) & kUsedMask, left - TracePage::kHeaderBytes));
  size_t end = TracePage::kHeaderBytes;
  if (const auto cut = TracePage::parse(bytes)) {
    cut->for_each_entry([&](const TraceEntry& entry) {
      end = static_cast<size_t>(entry.bytes.data() - bytes.data()) + entry.bytes.size();
    });
  }
  set_used(end - TracePage::kHeaderBytes);
  bytes.resize(page);
  return ::pwrite(file.get(), bytes.data(), page, static_cast<off_t>(offset)) == std::ssize(bytes) ? end : 0;
}

}  // namespace

std::unique_ptr<MendedTraceDat> mend_cut_trace_dat(const std::string& path) {
  ByteStream bytes(path);
  const std::string_view head = bytes.peek(kPageSizeAt + sizeof(uint32_t));
  if (!head.starts_with(kVersion6) || head.size() < kPageSizeAt + sizeof(uint32_t)) return nullptr;
  const uint64_t page = load<uint32_t>(head, kPageSizeAt);
  const bool has_wide_words = head[kWordSizeAt] == sizeof(uint64_t);
  const uint32_t cpus = skip_to_cpus(bytes).value_or(0);
  const uint64_t table_at = bytes.offset();
  if (cpus > kMostTracedCpus || page == 0) return nullptr;
  const std::string_view table = bytes.take(cpus * sizeof(CpuPages));
  if (table.size() < cpus * sizeof(CpuPages)) return nullptr;

  const uint64_t size = bytes_in(path);
  std::vector<CpuPages> left;
  std::set<uint32_t> cut_cpus;
  uint64_t missing_bytes = 0;
  std::optional<uint32_t> cut_within_page;
  for (uint32_t cpu = 0; cpu < cpus; ++cpu) {
    const auto pages = load<CpuPages>(table, cpu * sizeof(CpuPages));
    const uint64_t offset = std::min(pages.offset, size / page * page);
    left.push_back({offset, pages.bytes <= size - offset ? pages.bytes : (size - offset) / page * page});
    if (left.back().bytes < pages.bytes) cut_cpus.insert(cpu);
    if (left.back().bytes < pages.bytes && pages.offset < size) cut_within_page = cpu;
    missing_bytes += pages.bytes - left.back().bytes;
  }
  if (cut_cpus.empty()) return nullptr;

  auto mended = std::make_unique<MendedTraceDat>();
  mended->missing_bytes = missing_bytes;
  mended->cut_cpus = std::move(cut_cpus);
  std::error_code failure;
  std::filesystem::copy_file(path, mended->path(), failure);
  if (!failure)
    std::filesystem::permissions(mended->path(), std::filesystem::perms::owner_write,
                                 std::filesystem::perm_options::add, failure);
  const Fd copy{::open(mended->path().c_str(), O_RDWR | O_CLOEXEC)};
  if (cut_within_page && has_wide_words) {
    CpuPages& pages = left[*cut_within_page];
    const uint64_t start = pages.offset + pages.bytes;
    const uint64_t kept = size - start < page ? complete_page(copy, start, size - start, page) : 0;
    if (kept > 0) pages.bytes += page;
    mended->missing_bytes -= std::min(kept, missing_bytes - 1);
  }
  if (failure ||
      ::pwrite(copy.get(), left.data(), table.size(), static_cast<off_t>(table_at)) != std::ssize(table))
    throw Error("it is cut short, and cannot be copied to " + mended->folder.path() +
                " for mending; set TMPDIR to a folder with room");
  return mended;
}

}  // namespace hvtrace::import
