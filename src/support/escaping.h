// Users' names, paths and source, made safe for the place where they are shown.
#pragma once

#include <string>
#include <string_view>

namespace tegula {

/// For a terminal or one line of a table. Control characters and bytes that are not UTF-8 become
/// `\xNN`; with `keeps_layout`, newlines and tabs stay.
std::string without_controls(std::string_view text, bool keeps_layout = false);

/// A JSON string, with its quotes.
std::string as_json(std::string_view text);

/// For the content of an element, or a quoted attribute.
std::string as_html(std::string_view text);

}  // namespace tegula
