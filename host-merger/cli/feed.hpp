// Where a recording's merged stream comes from: the service if one runs, or else a merger of its own.
#pragma once

#include "cli/recording.hpp"

namespace hvtrace::cli {

// A sink's errors come out of the loop.
class Feed {
 public:
  virtual ~Feed() = default;

  virtual const std::string& source_socket() const = 0;
  // On the trace's clock. The sink has had every ordered record before it.
  virtual Nanos horizon() const = 0;
  // Whether the service has ended it, unasked.
  virtual bool over() const { return false; }
  // Collects the rest and finishes the sink.
  virtual void stop() = 0;
};

// Returns once every named source has confirmed. Throws Error, with the sink untouched.
std::unique_ptr<Feed> open_feed(EventLoop& loop, Interruption& interruption, const RecordingConfig& plan,
                                Sink& sink);

// What the service is asked for.
service::Begin request_of(const RecordingConfig& plan, const std::string& name);

}  // namespace hvtrace::cli
