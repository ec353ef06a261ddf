#include "sources/profile/sample_codec.hpp"

#include <array>

#include "base/error.hpp"

namespace hvtrace {
namespace {

size_t cost_on_link(const std::string& stack) { return stack.size() + 64; }

}  // namespace

wire::Samples& SampleEncoder::message_for(const wire::Samples& heading) {
  const auto has_room = [&](const wire::Samples& last) {
    return last.lane == heading.lane && last.period == heading.period && last.lost == 0 &&
           last.samples.size() < kSamplesInAMessage &&
           last.first_stack + last.stacks.size() == numbers_.size();
  };
  if (messages_.empty() || !has_room(messages_.back()))
    messages_.emplace_back(heading).first_stack = static_cast<uint32_t>(numbers_.size());
  return messages_.back();
}

void SampleEncoder::add(const wire::Samples& heading, Ticks ticks, Tid tid, const std::string& stack) {
  if (!numbers_.contains(stack) && bytes_ + cost_on_link(stack) > kLinkStackBytes) {
    numbers_.clear();
    bytes_ = 0;
  }
  wire::Samples& message = message_for(heading);
  const auto [known, is_new] = numbers_.try_emplace(stack, static_cast<uint32_t>(numbers_.size()));
  if (is_new) {
    message.stacks.push_back(stack);
    bytes_ += cost_on_link(stack);
  }
  message.samples.push_back({ticks, tid, known->second});
}

void SampleEncoder::add_lost(const wire::Samples& heading, uint64_t count) {
  if (count > 0) message_for(heading).lost = count;
}

wire::Records SampleDecoder::decode(wire::Samples& samples, Nanos now) {
  if (samples.first_stack == 0) {
    stacks_.clear();
    bytes_ = 0;
  }
  if (samples.first_stack != stacks_.size()) throw ProtocolError("it numbered its stacks out of turn");
  if (samples.samples.size() > kSamplesInAMessage) throw ProtocolError("it sent too many samples at once");
  for (std::string& stack : samples.stacks) {
    bytes_ += cost_on_link(stack);
    if (stack.size() > kMaxStringBytes || bytes_ > kLinkStackBytes)
      throw ProtocolError("its stacks are too large");
    stacks_.push_back(std::move(stack));
  }
  if (now - second_began_ >= 1s) {
    second_began_ = now;
    bytes_this_second_ = 0;
  }
  wire::Records records{samples.source, samples.lane, {.lost = samples.lost}};
  for (const wire::Sample& sample : samples.samples) {
    if (sample.stack >= stacks_.size()) throw ProtocolError("it named a stack that it had not sent");
    if (bytes_this_second_ >= bytes_per_second_) {
      ++records.chunk.lost;
      continue;
    }
    const std::string_view stack = stacks_[sample.stack];
    bytes_this_second_ += stack.size();
    records.chunk.append(sample.ticks, {sample.tid}, std::array<Value, 2>{samples.period, stack});
  }
  return records;
}

}  // namespace hvtrace
