// A service in a folder of its own.
#pragma once

#include <optional>

#include "support/programs.hpp"

namespace hvtrace::test {

class Service {
 public:
  // Returns once it listens. Throws Error.
  explicit Service(Words options = {}, std::string hvtrace = built("bin/hvtrace"));
  ~Service();

  // Returns its exit status.
  int end();
  void start();

  // For its clients, and for programs that it is to find.
  const Words& environment() const { return environment_; }
  // Runs in folder(), which any user can write to.
  Finished hvtrace(const Words& arguments) const;
  const TempFolder& folder() const { return folder_; }
  Background& program() { return *program_; }
  // A line of its /proc status, such as "VmHWM:", in bytes.
  uint64_t memory(const std::string& label);

 private:
  Words options_;
  std::string hvtrace_;
  TempFolder folder_;
  Words environment_;
  std::optional<Background> program_;
};

}  // namespace hvtrace::test
