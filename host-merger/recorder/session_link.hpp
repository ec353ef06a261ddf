// The two interfaces between a session and the recording that keeps its stream.
#pragma once

#include "base/task.hpp"
#include "record/sink.hpp"
#include "recorder/session_config.hpp"

namespace hvtrace {

// A sink that never blocks: what it cannot pass on at once waits in memory. finish() ends one run of a
// session, and another may follow.
class SessionOutput : public Sink {
 public:
  // In bytes.
  virtual size_t backlog() const = 0;
  virtual void begin_run() {}
};

// A recording's hold on its session, whose recorder is in this process or in the service.
class SessionLink {
 public:
  virtual ~SessionLink() = default;

  // Starts the session, and waits until every named source has confirmed, or is too slow to wait for. Later
  // calls, with the same output, change what it records or start it again. Throws Error, the first time with
  // the output untouched.
  virtual Task<> begin(SessionConfig config, SessionOutput& output) = 0;
  // Waits until the output has the rest. It does not finish the output.
  virtual Task<> end() = 0;

  virtual bool running() const = 0;
  // The latest. After end() it is final.
  virtual StartReport start_report() const { return {}; }
  // Whether the stream broke off before its end.
  virtual bool cut_short() const = 0;
  // Where programs find the collector.
  virtual const std::string& source_socket() const = 0;
};

}  // namespace hvtrace
