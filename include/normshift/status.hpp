// What every call returns.
#pragma once

#include "version.hpp"

#include <cstdio>

NORMSHIFT_BEGIN_NAMESPACE

enum class status_code {
  success,
  invalid_argument,    ///< Nothing was launched or written.
  workspace_too_small, ///< Nothing was launched or written.
  unsupported,         ///< No plan fits the device and the `options`. Nothing was launched or written.
  cuda_error,          ///< The CUDA runtime refused a query or a launch.
};

/// Success, or a code and a sentence that names the cause. It owns its text and never allocates.
class [[nodiscard]] status {
public:
  status() { message_[0] = '\0'; }

  status(status_code code, const char* message) : code_(code) {
    std::snprintf(message_, sizeof message_, "%s", message);
  }

  [[nodiscard]] bool ok() const { return code_ == status_code::success; }
  [[nodiscard]] status_code code() const { return code_; }
  /// For example "groups (5) must divide channels (64)". Valid for as long as this object.
  [[nodiscard]] const char* message() const { return ok() ? "success" : message_; }

  static constexpr int max_message_bytes = 192;

private:
  status_code code_ = status_code::success;
  char message_[max_message_bytes];
};

NORMSHIFT_END_NAMESPACE
