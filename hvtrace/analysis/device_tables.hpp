// A report's tables of devices.
#pragma once

#include "analysis/report.hpp"
#include "model/device_summary.hpp"

namespace hvtrace::analysis {

Table devices_table(std::span<const why::DeviceAnswer> devices);
Table queues_table(const Catalog& catalog, const DeviceSummary& summary);
Table kernels_table(const Catalog& catalog, const DeviceSummary& summary);
Table idle_gaps_table(std::span<const why::DeviceAnswer> devices, Nanos trace_start);
// Empty if no device has a long gap, or if the verdict is about that.
std::string longest_gap_finding(const why::Explanation& explanation);

}  // namespace hvtrace::analysis
