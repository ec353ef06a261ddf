// One CTF 1.8 trace in an output folder: its metadata, and the packets of its streams.
#pragma once

#include <list>
#include <map>

#include "base/output_folder.hpp"
#include "record/catalog.hpp"

namespace hvtrace::ctf {

// Everything is byte-aligned, so a packet is its structures' bytes, one after another.
template <class Number>
void put(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}
void put_text(std::string& out, std::string_view bytes);
// A string of the metadata's language.
std::string literal(std::string_view bytes);

// What sets one kind of trace apart.
struct Layout {
  std::string subfolder;    // Empty for the output folder itself.
  std::string environment;  // Its entries, each with its semicolon.
  std::string event_context;
  std::string first_fields;  // Of every event, before those of its schema.
  // Each CPU has streams of its own, whose packets name it and count its lost events, and a value that has a
  // name stays a number.
  bool is_kernel = false;
};

class Trace {
 public:
  Trace(OutputFolder& folder, const Catalog& catalog, Layout layout)
      : folder_(folder), catalog_(catalog), layout_(std::move(layout)) {}

  // `head` has the values of the event's context and of the first fields.
  void add(const Event& event, std::string_view head);
  void add_lost(const Event& marker, uint64_t count);
  // The folder can be read after each, since the metadata only grows.
  void flush();

 private:
  struct Stream {
    size_t number;
    uint32_t cpu;
    std::string events{};
    Nanos first{};
    Nanos last{};
    uint64_t lost = 0;  // In all.
  };

  Nanos origin() const;
  Stream& stream_for(const Event& event);
  void put_fields(std::string& out, const Event& event) const;
  void end_packet(Stream& stream);
  std::string declare_head() const;

  OutputFolder& folder_;
  const Catalog& catalog_;
  Layout layout_;
  std::string metadata_;  // What is not written yet.
  bool has_head_ = false;
  std::vector<bool> declared_;  // By schema.
  // Time never goes back in a stream. So the ordered records fill the first of each CPU, and the side path as
  // many more as that takes.
  std::map<uint32_t, std::list<Stream>> streams_;
  size_t stream_count_ = 0;
};

}  // namespace hvtrace::ctf
