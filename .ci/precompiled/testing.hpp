// Parsed once, for all the tests that clang-tidy checks.
#pragma once

#include <gmock/gmock.h>

#include "standard.hpp"
