// What a piece takes of the room that it is cut to fit: a batch, a core's cache or a message.
#pragma once

#include <cstdint>

#include "narrowcast/engine/cutting/pieces.h"
#include "narrowcast/engine/task.h"

namespace narrowcast::engine {

struct Cost {
  // The bytes of a lane's buffer. An element counts as `work_per_element` if that is more.
  static Cost OnLane(const Task& task, double work_per_element);
  // The most bytes that a request and its reply can have.
  static Cost OnWire(const Task& task);

  int64_t Of(const Piece& piece) const;

  double per_element = 0;
  int64_t per_block = 0;
  int64_t per_column = 0;  // For the importance of a search.
  int64_t window = 1;      // Even a partial window of columns has a whole one's moments.
};

}  // namespace narrowcast::engine
