#include "descriptors/descriptor.h"

#include <algorithm>
#include <sstream>

namespace tegula {

std::vector<Descriptor::Parameter> Descriptor::parameters() const {
  std::vector<Parameter> list;
  std::istringstream words{std::string(signature)};
  bool is_keyword_only = false;
  for (std::string type, entry; words >> type;) {
    if (type == "*,") {
      is_keyword_only = true;
      continue;
    }
    std::getline(words >> std::ws, entry, ',');
    const size_t equals = std::min(entry.find('='), entry.size());
    list.push_back({type, entry.substr(0, equals), entry.substr(std::min(equals + 1, entry.size())),
                    is_keyword_only});
  }
  return list;
}

std::vector<Descriptor::Field> Descriptor::fields() const {
  std::vector<Field> list;
  std::istringstream words{std::string(results)};
  for (std::string word; words >> word;) {
    const bool is_default = word.front() != '[';
    list.push_back({is_default ? word : word.substr(1, word.size() - 2), is_default});
  }
  return list;
}

}  // namespace tegula
