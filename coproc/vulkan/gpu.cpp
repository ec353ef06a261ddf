#include "vulkan/gpu.hpp"

#include <thread>

namespace hvtrace::vulkan {
namespace {

using namespace std::chrono_literals;

// While there is work. A reading takes a system call, and drift adds 0.75 µs to a bound in each millisecond.
constexpr MachineTime kReadClockEvery = 5ms;
// A clock that is measured is watched this long in each round, to see some batch end as it happens.
constexpr MachineTime kWatchFor = 2ms;
constexpr MachineTime kWatchEvery = 50us;

}  // namespace

Gpu& Gpu::named(const std::string& name, double period_ns, uint32_t valid_bits) {
  static auto* const mutex = new std::mutex;
  static auto* const all = new std::map<std::string, Gpu*>;
  const std::lock_guard lock(*mutex);
  Gpu*& gpu = (*all)[name];
  if (gpu == nullptr) gpu = new Gpu(name, period_ns, valid_bits);
  return *gpu;
}

Gpu::Gpu(const std::string& name, double period_ns, uint32_t valid_bits)
    : clock_(period_ns, valid_bits), source_(name, "vulkan", {[this] { flush(); }, [this] { finish(); }}) {}

void Gpu::add_clock_reader(const Driver& driver) {
  const std::lock_guard lock(mutex_);
  clock_readers_.push_back(&driver);
}

void Gpu::remove_clock_reader(const Driver& driver) {
  const std::lock_guard lock(mutex_);
  read_clock(machine_now());
  std::erase(clock_readers_, &driver);
}

PendingBatches& Gpu::add_queue() {
  const std::lock_guard lock(mutex_);
  return queues_.emplace_back(source_, clock_);
}

void Gpu::remove_queue(PendingBatches& queue) {
  const std::lock_guard lock(mutex_);
  queue.collect();
  queue.give_up();
  queues_.remove_if([&](const PendingBatches& other) { return &other == &queue; });
}

// Under mutex_.
void Gpu::read_clock(MachineTime unless_since) {
  if (last_reading_.load(std::memory_order_relaxed) > unless_since || !source_.recording()) return;
  const MachineTime before = machine_now();
  last_reading_.store(before, std::memory_order_relaxed);
  if (clock_readers_.empty() || !clock_.wants_calibration()) return;
  const Driver& driver = *clock_readers_.front();
  const VkCalibratedTimestampInfoEXT domain{VK_STRUCTURE_TYPE_CALIBRATED_TIMESTAMP_INFO_EXT, nullptr,
                                            VK_TIME_DOMAIN_DEVICE_EXT};
  uint64_t stamp = 0;
  uint64_t deviation = 0;
  if (driver.GetCalibratedTimestamps(driver.device, 1, &domain, &stamp, &deviation) == VK_SUCCESS)
    clock_.add_calibration(before, Timestamp{stamp}, machine_now());
}

// Returns whether any batch is still pending.
bool Gpu::collect_locked() {
  bool pending = false;
  for (PendingBatches& queue : queues_) {
    queue.collect();
    pending |= !queue.empty();
  }
  return pending;
}

void Gpu::collect() {
  const std::lock_guard lock(mutex_);
  collect_locked();
}

void Gpu::prepare() {
  const MachineTime due = machine_now() - kReadClockEvery;
  if (last_reading_.load(std::memory_order_relaxed) > due) return;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) read_clock(due);
}

void Gpu::track(PendingBatches& queue, std::span<Batch> batches) {
  const std::lock_guard lock(mutex_);
  for (Batch& batch : batches) queue.add(std::move(batch));
}

void Gpu::collect_after_wait() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  collect_locked();
  read_clock(machine_now() - kReadClockEvery);
}

void Gpu::flush() {
  std::unique_lock lock(mutex_);
  const MachineTime deadline = machine_now() + kWatchFor;
  bool pending = collect_locked();
  for (; pending && clock_.is_measured() && machine_now() < deadline; pending = collect_locked()) {
    lock.unlock();
    std::this_thread::sleep_for(kWatchEvery);
    lock.lock();
  }
  // Reading the clock of an idle GPU could keep it awake.
  if (pending || source_.lacks_sample()) read_clock(machine_now());
  clock_.give_samples(source_);
}

void Gpu::finish() {
  const std::lock_guard lock(mutex_);
  collect_locked();
  read_clock(machine_now());
  clock_.give_samples(source_);
  for (PendingBatches& queue : queues_) queue.give_up();
}

}  // namespace hvtrace::vulkan
