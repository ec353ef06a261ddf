#include "cuda/cupti.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <string_view>

namespace hvtrace::cuda {
namespace {

constexpr const char* kLibraryNames[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8"};

// The paths of the program's libraries whose file names start so.
std::vector<std::string> loaded_libraries(const std::string& start) {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* all) {
        static_cast<std::vector<std::string>*>(all)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  std::erase_if(
      paths, [&](const std::string& path) { return !path.substr(path.rfind('/') + 1).starts_with(start); });
  return paths;
}

}  // namespace

std::optional<Cupti> Cupti::load(const std::string& path) {
  void* library = ::dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) return std::nullopt;
  Cupti cupti;
#define HVT_FIND(Name)                                                                  \
  cupti.Name = reinterpret_cast<decltype(cupti.Name)>(::dlsym(library, "cupti" #Name)); \
  if (cupti.Name == nullptr) return std::nullopt;
  HVT_CUPTI_FUNCTIONS(HVT_FIND)
#undef HVT_FIND
  return cupti;
}

std::string Cupti::describe(CUptiResult result) const {
  const char* name = nullptr;
  const bool named = GetResultString(result, &name) == CUPTI_SUCCESS && name != nullptr;
  return "error " + std::to_string(result) + (named ? std::string(", ") + name : "");
}

// Two copies of CUPTI cannot share a process, so one that the program has loaded is the only choice. PyTorch
// brings its own.
std::vector<std::string> cupti_candidates() {
  if (const char* given = std::getenv("HVTRACE_CUPTI"); given != nullptr && *given != '\0') return {given};
  if (std::vector<std::string> loaded = loaded_libraries("libcupti."); !loaded.empty()) return loaded;

  std::vector<std::string> folders;
  // Beside the program's CUDA runtime: in a toolkit, or among Python's packages.
  for (const std::string& runtime : loaded_libraries("libcudart.")) {
    const std::string folder = runtime.substr(0, runtime.rfind('/') + 1);
    folders.insert(folders.end(), {folder, folder + "../../cuda_cupti/lib/"});
  }
  folders.emplace_back();
  for (const char* root :
       {static_cast<const char*>(std::getenv("CUDA_HOME")),
        static_cast<const char*>(std::getenv("CUDA_PATH")),
        static_cast<const char*>(std::getenv("CONDA_PREFIX")), "/usr/local/cuda", "/opt/cuda"}) {
    for (const char* below : {"/extras/CUPTI/lib64/", "/lib64/", "/lib/"}) {
      if (root != nullptr && *root == '/') folders.push_back(std::string(root) + below);
    }
  }
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    for (const char* name : kLibraryNames) paths.push_back(folder + name);
  }
  return paths;
}

}  // namespace hvtrace::cuda
