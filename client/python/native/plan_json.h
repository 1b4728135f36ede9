// A plan, for the Python code that carries out part of it.
#pragma once

#include "narrowcast/checkpoint/plan/plan.h"

namespace narrowcast::python {

// An array with an object for each step. _steps.py reads it.
files::Json StepsToJson(const checkpoint::Plan& plan);

}  // namespace narrowcast::python
