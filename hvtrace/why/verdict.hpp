// Puts an answer into sentences.
#pragma once

#include "why/ranking.hpp"
#include "why/subjects.hpp"

namespace hvtrace::why {

// "The disk: vda of db1 was held back in QEMU." A second large cause, and a limit that typical slices meet
// too, each get a sentence after that.
std::string verdict_on(std::span<const Mean::Ranked> causes, std::span<const Mean::Ranked> typical);

// What limits trust in the answer, and then which options would have told more.
std::vector<std::string> caveats_of(const Survey& survey, const Choice& choice,
                                    std::span<const Walked> slowest, std::span<const Mean::Ranked> causes);

}  // namespace hvtrace::why
