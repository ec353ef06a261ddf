#include "base/output_folder.hpp"

#include <algorithm>

#include "base/caller_rights.hpp"
#include "base/files.hpp"
#include "base/misplaced_output.hpp"

namespace hvtrace {
namespace {

constexpr std::string_view kPartPrefix = "hvtrace_stream_";

}  // namespace

OutputFolder::Held::~Held() {
  if (created) place.remove(*fd);
}

OutputFolder::OutputFolder(const std::string& path, OldOutput old) {
  folder_.place = find_place(path);
  OpenedOutput opened = open_output_folder(folder_.place, old);
  folder_.fd = std::make_shared<Fd>(std::move(opened.fd));
  folder_.created = opened.created;
  for (const std::string& name : names()) {
    if (name != kMainFile && !name.starts_with(kPartPrefix))
      throw Error("the folder '" + path + "' holds other files; give -o a new name");
  }
  files_.emplace(kMainFile, open(std::string(kMainFile), old));
}

OutputFile OutputFolder::open(const std::string& name, OldOutput old) const {
  return {OutputPlace{folder_.place.path + "/" + name, folder_.fd, name}, old};
}

std::vector<std::string> OutputFolder::names() const {
  const CallerRights rights;
  return list_folder(descriptor_path(*folder_.fd));
}

void OutputFolder::remove_old_parts() {
  if (std::exchange(started_, true)) return;
  const CallerRights rights;
  for (const std::string& name : names()) {
    if (name.starts_with(kPartPrefix) && ::unlinkat(folder_.fd->get(), name.c_str(), 0) != 0)
      throw_errno("cannot remove '" + folder_.place.path + "/" + name + "'", "give -o a new name");
  }
}

void OutputFolder::write_main(std::string_view bytes) {
  remove_old_parts();
  files_.at(std::string(kMainFile)).write(bytes);
}

void OutputFolder::write_part(size_t number, std::string_view bytes) {
  remove_old_parts();
  const std::string name = std::string(kPartPrefix) + std::to_string(number);
  if (!files_.contains(name)) files_.emplace(name, open(name, OldOutput::kRefuse));
  files_.at(name).write(bytes);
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
