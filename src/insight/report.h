#pragma once

#include "jit/dispatcher.h"

namespace tegula {

/// The text of one of the user's files, or nothing.
using SourceReader = std::function<std::optional<std::string>(const std::string& file)>;

/// Writes one HTML page about the plan, which needs no other file and runs no script.
void write_report(const Variant& plan, const std::string& path, const SourceReader& read_source);

}  // namespace tegula
