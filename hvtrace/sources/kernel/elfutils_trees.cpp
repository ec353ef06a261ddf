// The static libraries of elfutils 0.192, which Debian 13 has, call these and lack them (its bug 32293).
// Each of its trees starts with the root for <search.h>. The lock after that is not taken, since hvtrace
// uses an ELF file on one thread at a time. They are weak, so that a mended library's own may replace them.
#include <elfutils/version.h>
#include <search.h>

#include <utility>

#if _ELFUTILS_VERSION == 192
extern "C" {

using KeyOrder = int (*)(const void*, const void*);

[[gnu::weak]] void eu_search_tree_init(void** root) { *root = nullptr; }

[[gnu::weak]] void eu_search_tree_fini(void** root, void (*release)(void*)) {
  ::tdestroy(std::exchange(*root, nullptr), release);
}

[[gnu::weak]] void* eu_tsearch(const void* key, void** root, KeyOrder order) {
  return ::tsearch(key, root, order);
}
[[gnu::weak]] void* eu_tfind(const void* key, void** root, KeyOrder order) {
  return ::tfind(key, root, order);
}
[[gnu::weak]] void* eu_tdelete(const void* key, void** root, KeyOrder order) {
  return ::tdelete(key, root, order);
}
}
#endif
