#include "outbox.hpp"

namespace hvtrace::agent {
namespace {

bool answers_a_request(const wire::Report& report) {
  return std::holds_alternative<wire::Started>(report) || std::holds_alternative<wire::Starting>(report) ||
         std::holds_alternative<wire::Flushed>(report) || std::holds_alternative<wire::Listing>(report) ||
         std::holds_alternative<wire::Listed>(report);
}

}  // namespace

void Outbox::add(Entry entry) {
  bytes_ += entry.payload.size();
  fresh_bytes_ += entry.payload.size();
  entries_.push_back(std::move(entry));
}

void Outbox::push(const wire::Report& report) {
  Entry entry{wire::encode(report), nullptr, answers_a_request(report)};
  if (std::optional<wire::Report> part = Introductions::part_of(report))
    entry.introduction = std::make_shared<const wire::Report>(std::move(*part));
  add(std::move(entry));
}

void Outbox::send(wire::FrameChannel& channel, wire::LinkId link) {
  std::string frames;
  for (; sent_ < acknowledged_ + entries_.size(); ++sent_)
    wire::append_frame(frames, {link, sent_ + 1, entries_[sent_ - acknowledged_].payload});
  channel.send(frames);
  ever_sent_ = std::max(ever_sent_, sent_);
  fresh_bytes_ = 0;
}

void Outbox::acknowledge(uint64_t number) {
  for (; acknowledged_ < number && !entries_.empty(); ++acknowledged_) {
    const Entry& oldest = entries_.front();
    if (oldest.introduction) acknowledged_introductions_.note(*oldest.introduction);
    bytes_ -= oldest.payload.size();
    entries_.pop_front();
  }
  sent_ = std::max(sent_, acknowledged_);
}

Outbox Outbox::for_next_host(AgentId agent) const {
  Outbox next;
  for (const wire::Report& report : acknowledged_introductions_.all()) next.push(report);
  for (uint64_t number = acknowledged_; Entry entry : entries_) {
    if (++number <= ever_sent_) entry.payload.insert(0, wire::encode(wire::Resent{agent, number}));
    if (!entry.is_answer) next.add(std::move(entry));
  }
  return next;
}

}  // namespace hvtrace::agent
