#include "model/event_roles.hpp"

#include <algorithm>
#include <array>

#include "model/stacks.hpp"
#include "record/markers.hpp"

namespace hvtrace {
namespace {

struct SignName {
  std::string_view event;
  EventRole::Sign sign;
  std::string_view detail{};
  bool detail_is_text = false;
};

constexpr SignName kSignNames[] = {
    {"irq:irq_handler_entry", EventRole::Sign::kInterruptBegins, "name", true},
    {"irq:irq_handler_exit", EventRole::Sign::kInterruptEnds},
    {"irq:softirq_entry", EventRole::Sign::kSoftirqBegins, "vec"},
    {"irq:softirq_exit", EventRole::Sign::kSoftirqEnds},
    {"net:netif_rx", EventRole::Sign::kSendsLocally},
    {"vmscan:mm_vmscan_direct_reclaim_begin", EventRole::Sign::kReclaimBegins},
    {"vmscan:mm_vmscan_direct_reclaim_end", EventRole::Sign::kReclaimEnds},
    {"vmscan:mm_vmscan_memcg_reclaim_begin", EventRole::Sign::kReclaimBegins},
    {"vmscan:mm_vmscan_memcg_reclaim_end", EventRole::Sign::kReclaimEnds},
    {"writeback:writeback_dirty_inode_enqueue", EventRole::Sign::kDirtiesFile, "ino"},
    {"writeback:balance_dirty_pages", EventRole::Sign::kDirtiesTooMuch},
    {"writeback:writeback_single_inode_start", EventRole::Sign::kWritesFileBack, "ino"},
    {"sched:sched_process_exit", EventRole::Sign::kThreadEnds},
    {"kvm:kvm_async_pf_ready", EventRole::Sign::kPageReady},
    {kSampleEvent, EventRole::Sign::kSample, "period_ns"},
    {"hvtrace:stalled", EventRole::Sign::kStalled, "cause", true},
    {"hvtrace:clock_break", EventRole::Sign::kClockBreak, "gap"},
    {"hvtrace:attach", EventRole::Sign::kAttached},
    {"hvtrace:detach", EventRole::Sign::kDetached},
};

// A schema may come from anybody, and only a string may be read as text.
std::optional<size_t> find_text(const Schema& schema, std::string_view name) {
  const auto field = schema.find(name);
  return field && schema.fields[*field].type == FieldType::kString ? field : std::nullopt;
}

std::optional<EventRole::Block> block_role(const Schema& schema) {
  constexpr std::array<std::string_view, 3> kStages{"block_rq_insert", "block_rq_issue", "block_rq_complete"};
  const auto* const stage = std::find(kStages.begin(), kStages.end(), schema.name);
  if (schema.category != "block" || stage == kStages.end()) return std::nullopt;
  const auto disk = schema.find("dev");
  const auto sector = schema.find("sector");
  const auto sectors = schema.find("nr_sector");
  const auto operation = find_text(schema, "rwbs");
  if (!disk || !sector || !sectors || !operation) return std::nullopt;
  return EventRole::Block{static_cast<EventRole::Block::Stage>(stage - kStages.begin()), *disk, *sector,
                          *sectors, *operation};
}

std::optional<Fact> fact_role(const Schema& schema) {
  static const std::vector<Schema> facts = fact_schemas();
  const auto alike = [](const Field& a, const Field& b) {
    return a.name == b.name && has_tail(a.type) == has_tail(b.type);
  };
  for (size_t i = 0; i < facts.size(); ++i) {
    const std::vector<Field>& fields = facts[i].fields;
    if (schema.category == facts[i].category && schema.name == facts[i].name &&
        schema.fields.size() >= fields.size() &&
        std::equal(fields.begin(), fields.end(), schema.fields.begin(), alike)) {
      return static_cast<Fact>(i);
    }
  }
  return std::nullopt;
}

// Those of hvtrace's layers, PyTorch's, and rocprof's, which have no category.
bool is_device_api(const Schema& schema) {
  constexpr std::string_view kCategories[] = {"opencl",       "vulkan",      "cuda",      "drm",
                                              "cuda_runtime", "cuda_driver", "cuda_sync", "Runtime"};
  return std::ranges::count(kCategories, schema.category) > 0 ||
         (schema.find("BeginNs") && (schema.name.starts_with("hip") || schema.name.starts_with("hsa_")));
}

// CUDA's and HIP's copies wait unless they say otherwise.
bool is_device_wait(std::string_view name) {
  constexpr std::string_view kWaits[] = {"clFinish",         "clWaitForEvents", "vkWaitForFences",
                                         "vkWaitSemaphores", "vkQueueWaitIdle", "vkDeviceWaitIdle",
                                         "fence_wait"};
  const bool copies =
      name.starts_with("cudaMemcpy") || name.starts_with("cuMemcpy") || name.starts_with("hipMemcpy");
  return std::ranges::count(kWaits, name) > 0 || (copies && name.find("Async") == std::string_view::npos) ||
         ((name.starts_with("cu") || name.starts_with("hip")) && name.ends_with("Synchronize")) ||
         name.starts_with("hsa_signal_wait");
}

std::optional<size_t> find_integer(const Schema& schema, std::string_view name) {
  const auto field = schema.find(name);
  return field && schema.fields[*field].type <= FieldType::kUint ? field : std::nullopt;
}

}  // namespace

EventRole::EventRole(const Schema& schema)
    : kind(schema.kind),
      marker(is_marker(schema)),
      flow(schema.find(FieldType::kFlow)),
      block(block_role(schema)),
      fact(fact_role(schema)) {
  const std::string name = schema.full_name();
  marks_loss = marker && schema.name == "lost";
  enters_guest = name == "kvm:kvm_entry";
  exits_guest = name == "kvm:kvm_exit";
  if (exits_guest) exit_reason = schema.find("exit_reason");

  const auto next = schema.find("next_pid");
  const auto state = schema.find("prev_state");
  if (name == "sched:sched_switch" && next && state)
    switches = {*next, *state, find_text(schema, "next_comm")};
  const auto thread = schema.find("pid");
  if ((name == "sched:sched_waking" || name == "sched:sched_wakeup" || name == "sched:sched_wakeup_new") &&
      thread) {
    wakes = {*thread, schema.find("target_cpu"), schema.find("context")};
  }
  if (const auto cpu = schema.find("dest_cpu"); name == "sched:sched_migrate_task" && thread && cpu) {
    migrates = {*thread, *cpu};
  }
  for (const SignName& known : kSignNames) {
    if (name != known.event) continue;
    const auto field = known.detail_is_text ? find_text(schema, known.detail) : schema.find(known.detail);
    if (field || known.detail.empty()) sign = known.sign;
    detail = field.value_or(0);
  }
  if (const auto field = schema.find("queued")) {
    // JSON lines keep a time as a plain integer.
    const FieldType type = schema.fields[*field].type;
    if (type == FieldType::kTime || type == FieldType::kInt) queued = field;
  }
  submitter = find_integer(schema, "submitter_tid");
  is_part = kind == EventKind::kSpan && schema.find("part_of");
  is_device_call = is_device_api(schema);
  // A kernel or a label may have any name, and only a call is a wait.
  const bool is_kernel = is_part || schema.find("grid_x") || schema.find("global_x");
  waits_for_device = is_device_call && !is_kernel && is_device_wait(schema.name);
  if (waits_for_device) waiter = find_integer(schema, "waiter_tid");
  promises_span = kind == EventKind::kBegin && flow &&
                  (schema.category == "opencl" || schema.category == "vulkan" || schema.category == "cuda");
}

void EventRoles::learn_schemas() {
  for (; known_ < catalog_.schemas().size(); ++known_) roles_.emplace_back(catalog_.schemas()[known_]);
}

bool has_kvm_events(const Catalog& catalog) {
  return std::any_of(catalog.schemas().begin(), catalog.schemas().end(),
                     [](const Schema& schema) { return EventRole(schema).enters_guest; });
}

}  // namespace hvtrace
