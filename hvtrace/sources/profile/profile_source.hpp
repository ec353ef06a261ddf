// Samples of this machine's stacks as a kind of source. It costs nothing while nobody wants them.
#pragma once

#include <memory>

#include "sources/kernel/step_queue.hpp"
#include "sources/source.hpp"

namespace hvtrace {

struct ProfileConfig;

// The sampler works in the slow steps of a queue, and each quick step after one reports what that has left.
class ProfileSource final : public Source {
 public:
  explicit ProfileSource(SourceContext& context);
  ~ProfileSource() override;

  void check(const wire::Start& request) const override;
  // If this machine cannot be sampled, that is only a warning, since others may be.
  void configure(const wire::Start& request) override;
  Nanos poll() override;
  void flush(Nanos now) override;
  void list() override {}
  void stop() override;
  void finish() override;

  bool busy() const override;
  void complete() override;
  bool owes(Call call) const override;

 private:
  struct Run;

  void begin(const wire::Start& request);
  void open_rings(const ProfileConfig& config);
  void follow_cpus();
  void announce(Run& run);
  void collect(std::optional<Nanos> watermark);
  void wind_down();
  void deliver(Run& run);
  void end(Run& run, Ending ending);

  SourceContext& context_;
  std::shared_ptr<Run> run_;  // Null while nothing is sampled.
  bool changing_ = false;
  EventLoop::Handle stop_patience_;  // Null unless the last samples are waited for.
  StepQueue steps_;                  // Last, since its steps use the rest.
};

}  // namespace hvtrace
