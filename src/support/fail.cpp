#include "support/fail.h"

namespace tegula {

void bug(std::string_view what, Location where) {
  fail(ErrorKind::Internal, "internal error at ", where.file, ":", where.line, ": ", what,
       ". This is a bug in Tegula; please report it with the function that caused it.");
}

}  // namespace tegula
