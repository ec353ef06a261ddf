// --match: relates two clocks by events that both sides logged with the same value in one field.
#pragma once

#include "import/stage.hpp"
#include "import/time_map.hpp"

namespace hvtrace::import {

// When an input first and last mentions a value.
struct Mention {
  Stamp first;
  Stamp last;
};
// By a hash of the value. Of very many, those with the smallest hashes: the same ones in every input.
using Mentions = std::map<uint64_t, Mention>;

// `field` is an argument, with or without "args.", or "flow". A number matches text with its digits.
Mentions find_mentions(Stage& stage, std::string_view field);

// A mention in the input that is being placed, and the times of the same value on the trace's clock.
struct Match {
  Mention own;
  Nanos first;
  Nanos last;
};

struct Fit {
  TimeMap map;
  size_t used;  // The others disagree with most.
};

// Takes the shorter of two matching stretches to lie within the longer, as serving lies within a request; two
// single events are taken for the same moment. Without a rate it takes that from the matches too.
// `inherited` is the bound of the times that are matched against. Empty if they fit no clock.
std::optional<Fit> fit_matches(std::vector<Match> matches, std::optional<Rate> rate, Nanos inherited);

}  // namespace hvtrace::import
