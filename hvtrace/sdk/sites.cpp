#include "sdk/sites.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <hvtrace/trace.hpp>
#include <set>

#include "sdk/process.hpp"

namespace hvtrace::sdk {
namespace {

enum SiteState : uint8_t { kOff, kOn, kUnknown };

constexpr size_t kMaxRunTimeNames = 16'384;
// For an empty name, and for all that come after the limit.
constexpr std::string_view kUnnamed = "(unnamed)";

// One name of a site that has none of its own. Never freed, and it needs nothing of its parent's module.
struct NamedSite {
  hvt_site site;
  uint32_t parent;
  std::string category;
  std::string name;
};

// Open addressing. Read with no lock, and added to under the mutex. Every parent may add kUnnamed.
constinit std::array<std::atomic<NamedSite*>, 4 * kMaxRunTimeNames> named_sites{};
constinit std::atomic<size_t> named_count = 0;
constinit uint32_t last_serial = 0;

std::set<hvt_site*>& sites() {
  static auto* const all = new std::set<hvt_site*>;
  return *all;
}

// The name's slot, or the empty one where it belongs.
std::atomic<NamedSite*>& slot_of(uint32_t parent, std::string_view name) {
  for (size_t at = std::hash<std::string_view>{}(name) + parent;; ++at) {
    std::atomic<NamedSite*>& slot = named_sites[at % named_sites.size()];
    const NamedSite* found = slot.load(std::memory_order_acquire);
    if (found == nullptr || (found->parent == parent && found->name == name)) return slot;
  }
}

// Another name may have taken the empty slot since.
NamedSite* find_named(uint32_t parent, std::string_view name) {
  NamedSite* found = slot_of(parent, name).load(std::memory_order_acquire);
  return found != nullptr && found->parent == parent && found->name == name ? found : nullptr;
}

SiteState state_of(const hvt_site& site) { return SiteState{__atomic_load_n(&site.state, __ATOMIC_ACQUIRE)}; }

void update(hvt_site& site, const hvt_source& source) {
  const bool wanted = site.name == nullptr ? source.registry.may_pass(site.category)
                                           : source.registry.passes(site.category, site.name);
  __atomic_store_n(&site.state, wanted ? kOn : kOff, __ATOMIC_RELEASE);
}

void forget(void* site) {
  const std::lock_guard lock(sites_mutex());
  sites().erase(static_cast<hvt_site*>(site));
}

// `module` is null for a site that is never unloaded.
hvt_site* resolve(hvt_site& site, void* module, const hvt_source& source) {
  std::unique_lock lock(sites_mutex());
  const bool is_new = sites().insert(&site).second;
  if (site.serial == 0) __atomic_store_n(&site.serial, ++last_serial, __ATOMIC_RELAXED);
  update(site, source);
  lock.unlock();
  if (is_new && module != nullptr) abi::__cxa_atexit(forget, &site, module);
  return &site;
}

NamedSite* add_named(const hvt_site& parent, std::string_view name) {
  const std::lock_guard lock(sites_mutex());
  std::atomic<NamedSite*>& slot = slot_of(parent.serial, name);
  if (slot != nullptr || named_count >= named_sites.size() / 2) return slot;
  auto* const added = new NamedSite{{kUnknown}, parent.serial, parent.category, std::string(name)};
  added->site.category = added->category.c_str();
  added->site.name = added->name.c_str();
  ++named_count;
  return slot = added;
}

// Its copy of the name makes this function's frame large.
[[gnu::noinline]] NamedSite* add_named_safely(const hvt_site* parent, std::string_view name) {
  std::array<char, kMaxNameBytes> copy{};
  const size_t size = name.copy(copy.data(), copy.size());
  return safely([=](hvt_source&) { return add_named(*parent, {copy.data(), size}); });
}

hvt_site* define(hvt_site& site, hvt_kind kind, std::span<const hvt_field> fields, hvt_source& source) {
  hvt_event_desc desc{sizeof desc, site.category, site.name, HVT_KIND_END, nullptr, 0};
  if (kind == HVT_KIND_BEGIN)
    __atomic_store_n(&site.end_event, hvt_event_define(&source, &desc), __ATOMIC_RELEASE);
  desc = {sizeof desc, site.category, site.name, kind, fields.data(), fields.size()};
  __atomic_store_n(&site.event, hvt_event_define(&source, &desc), __ATOMIC_RELEASE);
  return &site;
}

void count_lost() {
  if (hvt_source* source = process_source()) source->registry.count_lost();
}

}  // namespace

std::mutex& sites_mutex() {
  static constinit std::mutex mutex;
  return mutex;
}

void update_sites(const hvt_source& source) {
  const std::lock_guard lock(sites_mutex());
  for (hvt_site* site : sites()) update(*site, source);
}

std::vector<std::string> site_names() {
  const std::lock_guard lock(sites_mutex());
  std::vector<std::string> names;
  for (const hvt_site* site : sites()) {
    if (site->name != nullptr) names.push_back(std::string(site->category) + ":" + site->name);
  }
  return names;
}

void reset_sites_in_child() {
  for (hvt_site* site : sites())
    *site = {kUnknown, site->serial, nullptr, nullptr, site->category, site->name};
}

}  // namespace hvtrace::sdk

using namespace hvtrace;
using namespace hvtrace::sdk;

int hvt_site_resolve(hvt_site* site, void* module) {
  safely([=](hvt_source& source) { return resolve(*site, module, source); });
  return state_of(*site) == kOn ? 1 : 0;
}

const hvt_event* hvt_site_define(hvt_site* site, hvt_kind kind, const hvt_field* fields, size_t count) {
  std::array<hvt_field, kMaxFields - 1> copy{};
  count = std::min(count, copy.size());
  std::copy_n(fields, count, copy.begin());
  safely([=](hvt_source& source) { return define(*site, kind, {copy.data(), count}, source); });
  const hvt_event* event = __atomic_load_n(&site->event, __ATOMIC_ACQUIRE);
  if (event == nullptr) count_lost();
  return event;
}

hvt_site* hvt_site_named(hvt_site* site, const char* name, size_t size) {
  // Its serial was stored before its state.
  if (state_of(*site) != kOn) return nullptr;
  const uint32_t parent = __atomic_load_n(&site->serial, __ATOMIC_RELAXED);
  std::string_view text = size == 0 ? kUnnamed : std::string_view(name, std::min(size, kMaxNameBytes));
  NamedSite* named = find_named(parent, text);
  if (named == nullptr && named_count >= kMaxRunTimeNames) named = find_named(parent, text = kUnnamed);
  if (named == nullptr) named = add_named_safely(site, text);
  if (named == nullptr) {
    count_lost();
    return nullptr;
  }
  if (state_of(named->site) == kUnknown) hvt_site_resolve(&named->site, nullptr);
  return state_of(named->site) == kOn ? &named->site : nullptr;
}
