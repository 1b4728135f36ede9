#include "narrowcast/client/cli/report.h"

#include <unistd.h>

#include <algorithm>
#include <indicators/progress_bar.hpp>
#include <iostream>

#include "absl/strings/str_format.h"
#include "narrowcast/files/file.h"

namespace narrowcast::cli {

void PrintTable(std::ostream& out, const Table& table) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], files::Printable(row[i]).size());
  }
  for (const std::vector<std::string>& row : table) {
    for (size_t i = 0; i < row.size(); ++i) {
      out << absl::StrFormat("  %-*s", i + 1 < row.size() ? widths[i] : 0,
                             files::Printable(row[i]));
    }
    out << '\n';
  }
}

void PrintJson(const files::Json& json) {
  std::cout << json.dump(2, ' ', /*ensure_ascii=*/true, files::Json::error_handler_t::replace)
            << '\n';
}

std::string HumanBytes(int64_t bytes) {
  if (bytes < 1000) return absl::StrFormat("%d B", bytes);
  const char* unit = "kMGTPE";
  for (; bytes >= 1'000'000; bytes /= 1000) ++unit;
  return absl::StrFormat("%.1f %cB", static_cast<double>(bytes) / 1000, *unit);
}

struct ProgressBar::Bar : indicators::ProgressBar {
  using indicators::ProgressBar::ProgressBar;
};

ProgressBar::ProgressBar() {
  namespace option = indicators::option;
  if (isatty(STDERR_FILENO) == 0) return;
  bar_ = std::make_unique<Bar>(option::BarWidth{40}, option::ShowPercentage{true},
                               option::ShowElapsedTime{true}, option::ShowRemainingTime{true},
                               option::Stream{std::cerr});
}

ProgressBar::~ProgressBar() {
  if (bar_ != nullptr) std::cerr << "\r\x1B[K" << std::flush;
}

void ProgressBar::Show(double share) {
  // At 100 the bar would end its line, and could not be wiped.
  if (bar_ != nullptr) bar_->set_progress(static_cast<size_t>(std::min(share * 100, 99.0)));
}

}  // namespace narrowcast::cli
