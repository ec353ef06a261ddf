#include "sources/kernel/elf_file.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cstring>
#include <optional>
#include <vector>

#include "base/error.hpp"
#include "base/handles.hpp"

namespace hvtrace {
namespace {

// A browser's symbols take about 200 MiB.
constexpr uint64_t kMaxTableBytes = uint64_t{512} << 20;
// In a table of versions, it marks those that are kept only for old programs.
constexpr Elf64_Versym kOldVersion = 0x8000;

class ElfFile {
 public:
  explicit ElfFile(const std::string& path) : path_(path) {
    struct stat info {};
    // Opening a device can have effects of its own.
    if (::stat(path.c_str(), &info) != 0) throw_errno("cannot open '" + path + "'");
    size_ = static_cast<uint64_t>(info.st_size);
    require(S_ISREG(info.st_mode));
    fd_.reset(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!fd_) throw_errno("cannot open '" + path + "'");
    const Elf64_Ehdr header = read<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr)).front();
    require(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64);
    sections_ = read<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  }

  // The dynamic table comes first, since only it tells a function's versions apart.
  uint64_t offset_of(const std::string& name) const {
    std::optional<Elf64_Sym> symbol = find(SHT_DYNSYM, name);
    if (!symbol) symbol = find(SHT_SYMTAB, name);
    if (!symbol) {
      throw Error("'" + path_ + "' defines no function '" + name +
                  "'; `nm` or `nm -D` shows its own, and a library's is probed in that library");
    }
    if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) {
      throw Error("'" + name + "' only chooses among variants when it is loaded; probe one of those");
    }
    const Elf64_Shdr& code = sections_[symbol->st_shndx];
    require(symbol->st_value - code.sh_addr < code.sh_size);
    return symbol->st_value - code.sh_addr + code.sh_offset;
  }

 private:
  void require(bool holds) const {
    if (!holds) throw Error("'" + path_ + "' is not a whole 64-bit program or library");
  }

  template <class Entry>
  std::vector<Entry> read(uint64_t offset, uint64_t bytes) const {
    require(offset <= size_ && bytes <= std::min(size_ - offset, kMaxTableBytes) &&
            bytes % sizeof(Entry) == 0);
    std::vector<Entry> entries(bytes / sizeof(Entry));
    require(::pread(fd_.get(), entries.data(), bytes, static_cast<off_t>(offset)) ==
            static_cast<ssize_t>(bytes));
    return entries;
  }

  const Elf64_Shdr* section(Elf64_Word type) const {
    for (const Elf64_Shdr& candidate : sections_) {
      if (candidate.sh_type == type) return &candidate;
    }
    return nullptr;
  }

  template <class Entry>
  std::vector<Entry> content(const Elf64_Shdr* part) const {
    return part != nullptr ? read<Entry>(part->sh_offset, part->sh_size) : std::vector<Entry>{};
  }

  std::optional<Elf64_Sym> find(Elf64_Word table_type, const std::string& name) const {
    const Elf64_Shdr* table = section(table_type);
    if (table == nullptr) return std::nullopt;
    require(table->sh_link < sections_.size());
    const auto symbols = content<Elf64_Sym>(table);
    const auto versions = content<Elf64_Versym>(table_type == SHT_DYNSYM ? section(SHT_GNU_versym) : nullptr);
    const auto names = content<char>(&sections_[table->sh_link]);
    require(!names.empty() && names.back() == 0);
    std::optional<Elf64_Sym> found;
    for (size_t i = 0; i < symbols.size(); ++i) {
      const Elf64_Sym& symbol = symbols[i];
      const int type = ELF64_ST_TYPE(symbol.st_info);
      const bool defined = symbol.st_shndx != SHN_UNDEF && symbol.st_shndx < sections_.size();
      if (!defined || (type != STT_FUNC && type != STT_GNU_IFUNC) || symbol.st_name >= names.size() ||
          name != &names[symbol.st_name]) {
        continue;
      }
      // Global symbols follow local ones, so the last is the best.
      if (!found || i >= versions.size() || (versions[i] & kOldVersion) == 0) found = symbol;
    }
    return found;
  }

  const std::string& path_;
  Fd fd_;
  uint64_t size_ = 0;
  std::vector<Elf64_Shdr> sections_;
};

}  // namespace

uint64_t find_function(const std::string& path, const std::string& name) {
  return ElfFile(path).offset_of(name);
}

}  // namespace hvtrace
