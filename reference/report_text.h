// Identify's report, for people.
#pragma once

#include <string>

#include "narrowcast/files/json.h"

namespace narrowcast::reference {

std::string ReportText(const files::Json& report);

}  // namespace narrowcast::reference
