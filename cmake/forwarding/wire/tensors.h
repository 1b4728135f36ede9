// The header's released path.
#pragma once

#include "narrowcast/proto/tensors.h"
