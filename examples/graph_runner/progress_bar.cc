#include "examples/graph_runner/progress_bar.h"

#include <unistd.h>

#include <indicators/progress_bar.hpp>
#include <iostream>

#include "base/text.h"

namespace greenroom::runner {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

ProgressBar::ProgressBar(std::int64_t total)
    : total_(total),
      next_draw_(isatty(STDERR_FILENO) != 0 ? start_ + 500ms
                                            : std::chrono::steady_clock::time_point::max()) {}

ProgressBar::~ProgressBar() {
  if (bar_ != nullptr) Erase();
}

void ProgressBar::Erase() {
  if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K" << std::flush;
}

void ProgressBar::Update(std::int64_t done, std::chrono::steady_clock::time_point now) {
  if (now < next_draw_ || done >= total_) return;
  next_draw_ = now + 100ms;
  namespace option = indicators::option;
  if (bar_ == nullptr) {
    bar_ = std::make_unique<indicators::ProgressBar>(
        option::BarWidth{30}, option::MaxProgress{total_}, option::ShowPercentage{true},
        option::Stream{std::cerr});
  }
  const double seconds = std::chrono::duration<double>(now - start_).count();
  bar_->set_option(option::PostfixText{
      Format("{}/{} steps, {:.0f} s left", done, total_,
             seconds / static_cast<double>(done) * static_cast<double>(total_ - done))});
  bar_->set_progress(static_cast<size_t>(done));
}

}  // namespace greenroom::runner
