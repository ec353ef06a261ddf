#include "base/output_folder.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/caller_rights.hpp"
#include "base/files.hpp"
#include "base/misplaced_output.hpp"

namespace hvtrace {
namespace {

constexpr std::string_view kPartPrefix = "hvtrace_stream_";

bool is_file_of_trace(const std::string& name) {
  return name == OutputFolder::kMainFile || name.starts_with(kPartPrefix);
}

std::vector<std::string> names_in(const Fd& folder) {
  const CallerRights rights;
  return list_folder(descriptor_path(folder));
}

}  // namespace

OutputFolder::Held::~Held() {
  if (created) place.remove(*fd);
}

OutputFolder::OutputFolder(const std::string& path, OldOutput old) {
  folder_.place = find_place(path);
  OpenedOutput opened = open_output_folder(folder_.place, old);
  folder_.fd = std::make_shared<Fd>(std::move(opened.fd));
  folder_.created = opened.created;
  const auto is_ours = [this](const std::string& name) {
    const Fd subfolder = open_old_subfolder(name);
    if (!subfolder) return is_file_of_trace(name);
    const std::vector<std::string> inside = names_in(subfolder);
    return std::all_of(inside.begin(), inside.end(), is_file_of_trace);
  };
  const std::vector<std::string> names = names_in(*folder_.fd);
  if (!std::all_of(names.begin(), names.end(), is_ours))
    throw Error("the folder '" + path + "' holds other files; give -o a new name");
  files_.emplace(kMainFile, open(std::string(kMainFile), old));
}

// Empty unless it has such a name, and is a folder and no link to one.
Fd OutputFolder::open_old_subfolder(const std::string& name) const {
  if (!name.starts_with(kSubfolderPrefix)) return {};
  const CallerRights rights;
  return Fd{::openat(folder_.fd->get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
}

OutputFile OutputFolder::open(const std::string& name, OldOutput old) {
  const std::string path = folder_.place.path + "/" + name;
  const size_t slash = name.find('/');
  if (slash == std::string::npos) return {OutputPlace{path, folder_.fd, name}, old};
  const std::string subfolder = name.substr(0, slash);
  std::shared_ptr<const Fd>& fd = subfolders_[subfolder];
  if (!fd) {
    const OutputPlace place{folder_.place.path + "/" + subfolder, folder_.fd, subfolder};
    fd = std::make_shared<Fd>(open_output_folder(place, OldOutput::kRefuse).fd);
  }
  return {OutputPlace{path, fd, name.substr(slash + 1)}, old};
}

void OutputFolder::remove_old_parts() {
  if (std::exchange(started_, true)) return;
  const auto remove = [this](const Fd& folder, const std::string& name, int flags) {
    const CallerRights rights;
    if (::unlinkat(folder.get(), name.c_str(), flags) != 0)
      throw_errno("cannot remove '" + name + "' in '" + folder_.place.path + "'", "give -o a new name");
  };
  for (const std::string& name : names_in(*folder_.fd)) {
    if (name.starts_with(kPartPrefix)) remove(*folder_.fd, name, 0);
    const Fd subfolder = open_old_subfolder(name);
    if (!subfolder) continue;
    for (const std::string& inside : names_in(subfolder)) {
      if (is_file_of_trace(inside)) remove(subfolder, inside, 0);
    }
    remove(*folder_.fd, name, AT_REMOVEDIR);
  }
}

void OutputFolder::write(const std::string& subfolder, const std::string& file, std::string_view bytes) {
  remove_old_parts();
  const std::string name = subfolder.empty() ? file : subfolder + "/" + file;
  if (!files_.contains(name)) files_.emplace(name, open(name, OldOutput::kRefuse));
  files_.at(name).write(bytes);
}

void OutputFolder::write_main(std::string_view bytes, const std::string& subfolder) {
  write(subfolder, std::string(kMainFile), bytes);
}

void OutputFolder::write_part(size_t number, std::string_view bytes, const std::string& subfolder) {
  write(subfolder, std::string(kPartPrefix) + std::to_string(number), bytes);
}

void OutputFolder::close() {
  // The main file sorts last, so its lock is held until the parts are done.
  std::string failure;
  for (auto& [name, file] : files_) {
    try {
      file.release();
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  if (!failure.empty()) throw Error(failure);
  const auto all_in = [this](const std::string& folder) {
    return std::all_of(files_.begin(), files_.end(),
                       [&](const auto& file) { return file.second.is_at(folder + "/" + file.first); });
  };
  if (all_in(folder_.place.path)) return;
  const std::string present = present_path(*folder_.fd);
  const bool moved_whole = !present.empty() && all_in(present);
  throw_misplaced(folder_.place.path, moved_whole ? present : "", [this](const std::string& path) {
    OutputFolder copy(path, OldOutput::kRefuse);
    for (const auto& [name, file] : files_)
      file.copy_to(name == kMainFile ? copy.files_.at(name).share() : copy.open(name, OldOutput::kRefuse));
  });
}

uint64_t OutputFolder::size() const {
  uint64_t sum = 0;
  for (const auto& [name, file] : files_) sum += file.size();
  return sum;
}

}  // namespace hvtrace
