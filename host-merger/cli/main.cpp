#include "base/descriptor_limit.hpp"
#include "cli/commands.hpp"
#include "engine/heap.hpp"

int main(int argc, char** argv) {
  using namespace hvtrace::cli;
  hvtrace::keep_freed_memory();
  hvtrace::raise_descriptor_limit();
  hvtrace::CommandLine line("hvtrace",
                            "Records a host, its virtual machines and its coprocessors as one stream.");
  line.root().example("hvtrace demo").example("hvtrace record -d 10s -o trace.pftrace");
  for (const auto add : {add_demo, add_why, add_record, add_serve, add_session_commands, add_status, add_list,
                         add_doctor, add_info, add_file_commands})
    add(line.root());
  return line.main(argc, argv);
}
