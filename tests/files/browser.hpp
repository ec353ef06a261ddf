// Pages in headless Chromium.
#pragma once

#include <unistd.h>

#include "support/programs.hpp"

namespace hvtrace::test {

// The document as the browser has it once `page` has loaded. Its profile goes beside the page.
inline Finished load_in_browser(const std::string& page) {
  return run(Words{"chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
                   "--disable-background-networking", "--disable-component-update", "--disable-sync",
                   "--allow-file-access-from-files", "--user-data-dir=" + page + ".profile", "--dump-dom",
                   "file://" + page} +
             (::geteuid() == 0 ? Words{"--no-sandbox"} : Words{}));
}

}  // namespace hvtrace::test
