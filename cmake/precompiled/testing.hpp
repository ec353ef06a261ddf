// Parsed once, for every test.
#pragma once

#include <gmock/gmock.h>

#include "standard.hpp"
