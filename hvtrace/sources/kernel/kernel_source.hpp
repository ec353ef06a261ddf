// This machine's kernel as a kind of source. It costs nothing while no tracepoint is wanted.
#pragma once

#include <memory>

#include "sources/kernel/fill_watch.hpp"
#include "sources/kernel/step_queue.hpp"
#include "sources/source.hpp"

namespace hvtrace {

class KernelTracing;

class KernelSource final : public Source {
 public:
  explicit KernelSource(SourceContext& context);
  ~KernelSource() override;

  // If the kernel cannot be traced and the request can do without it, that is only a warning.
  void configure(const wire::Start& request) override;
  Nanos poll() override;
  void flush(Nanos now) override;
  void list() override;
  void stop() override;
  void finish() override;

  bool busy() const override;
  void complete() override;
  void follow_context() override;
  void catch_up() override;
  void take_early_records() override;

 private:
  void on_filled();

  SourceContext& context_;
  std::unique_ptr<KernelTracing> tracing_;  // Null while no tracepoint is recorded.
  FillWatch watch_;
  bool filled_ = false;
  Nanos next_poll_{};  // Where the watch cannot be used.
  StepQueue steps_;    // Last, since its steps use the rest.
};

}  // namespace hvtrace
