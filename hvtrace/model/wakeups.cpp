#include "model/wakeups.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

// The kernel's numbers for softirqs.
constexpr uint64_t kTimerSoftirq = 1;
constexpr uint64_t kSendSoftirq = 2;
constexpr uint64_t kReceiveSoftirq = 3;
constexpr uint64_t kBlockSoftirq = 4;
constexpr uint64_t kHrtimerSoftirq = 8;

// A request that another CPU passes on is completed in an interrupt with no records, so only time ends it.
constexpr Nanos kLongestCompletion = 1ms;

// For traces with no block events.
bool is_disk_handler(std::string_view name) {
  constexpr std::string_view kParts[] = {"-req", "nvme", "ahci", "ata_", "megasas", "mpt3sas"};
  return std::any_of(std::begin(kParts), std::end(kParts),
                     [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

}  // namespace

void WakeTracker::update(const Catalog& catalog, const Event& event, const EventRole& role,
                         std::optional<size_t> completed) {
  using Sign = EventRole::Sign;
  if (completed) {
    completed_ = completed;
    completed_at_ = event.time;
  }
  if (!role.block && !role.wakes && !role.migrates) completed_.reset();
  if (role.switches || role.marks_loss) {
    in_handler_ = false;
    softirq_.reset();
    sending_ = false;
  } else if (role.sign == Sign::kInterruptBegins) {
    in_handler_ = true;
    handler_ = event.text(catalog.schema(event.schema), role.detail);
    if (!softirq_) sending_ = false;
  } else if (role.sign == Sign::kInterruptEnds) {
    in_handler_ = false;
  } else if (role.sign == Sign::kSoftirqBegins) {
    softirq_ = event.payload[role.detail];
  } else if (role.sign == Sign::kSoftirqEnds) {
    if (softirq_ == kReceiveSoftirq) sending_ = false;
    softirq_.reset();
  } else if (role.sign == Sign::kSendsLocally && !softirq_ && !in_handler_) {
    sending_ = true;
  }
}

Wake WakeTracker::explain_interrupt() const {
  // Of the interrupts that wake threads, only the local timer has no handler record.
  if (!in_handler_) return {sees_interrupts_ ? WakeReason::kTimer : WakeReason::kUnknown};
  return {is_disk_handler(handler_) ? WakeReason::kDisk : WakeReason::kDevice, {}, handler_};
}

Wake WakeTracker::explain_softirq() const {
  if (!softirq_) return {};
  switch (*softirq_) {
    case kTimerSoftirq:
    case kHrtimerSoftirq:
      return {WakeReason::kTimer};
    case kSendSoftirq:
    case kReceiveSoftirq:
      return {sending_ ? WakeReason::kThread : WakeReason::kNetwork};
    case kBlockSoftirq:
      return {WakeReason::kDisk};
    default:
      return {};
  }
}

Wake WakeTracker::explain(const Event& event, const EventRole::Waking& fields) const {
  const bool idle = event.tid == Tid{0};
  const WakeContext guessed = in_handler_ ? WakeContext::kInterrupt
                              : softirq_  ? WakeContext::kSoftirq
                              : idle      ? WakeContext::kInterrupt
                                          : WakeContext::kThread;
  const WakeContext context =
      fields.context ? static_cast<WakeContext>(event.payload[*fields.context]) : guessed;
  if (completed_ && event.time - completed_at_ < kLongestCompletion) return {WakeReason::kDisk, completed_};
  if (context == WakeContext::kInterrupt) return explain_interrupt();
  if (context == WakeContext::kSoftirq) return explain_softirq();
  if (context != WakeContext::kThread || idle) return {};
  return {fields.context ? WakeReason::kThread : WakeReason::kThreadOrTimer};
}

}  // namespace hvtrace
