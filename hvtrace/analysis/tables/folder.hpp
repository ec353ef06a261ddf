// The files that one export adds to a folder of tables: DIR/TABLE/date=DAY/host=NAME/PART.parquet.
#pragma once

#include <map>

#include "export/parquet/host_names.hpp"
#include "export/parquet/table.hpp"

namespace hvtrace::analysis {

struct TableShape {
  std::string_view name;
  std::span<const columns::Column> columns;
};

// A file's name follows from the trace and the window, so an export that is repeated replaces its own files,
// and no other export's. Nothing appears before publish(). Every call throws Error.
class TableFolder {
 public:
  // `catalog` is that of the whole trace, and `from` and `to` are the window. `host` is as for HostNames.
  TableFolder(std::string path, const Catalog& catalog, Nanos from, Nanos to, const std::string& host);

  // Gives the table a file even if it gets no rows, since engines cannot read a table that has none.
  void open(const TableShape& shape) { table_for(shape, kHostMachine, from_); }
  // The row goes to the file of its day, and of the host of its machine.
  columns::Table::Row add(const TableShape& shape, MachineId machine, Nanos time) {
    return table_for(shape, hosts_.host_of(machine, time), time).add(time);
  }
  // Returns how many files there are.
  size_t publish();

 private:
  columns::Table& table_for(const TableShape& shape, MachineId host, Nanos time);

  std::string path_;
  const Catalog& catalog_;
  Nanos from_;
  Nanos to_;
  columns::HostNames hosts_;
  std::string file_name_;
  columns::Encoder encoder_;
  std::map<std::tuple<const TableShape*, MachineId, std::chrono::days>, columns::Table> tables_;
};

}  // namespace hvtrace::analysis
