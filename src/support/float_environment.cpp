#include "support/float_environment.h"

#include <cfloat>

// CMakeLists.txt undoes such flags, but other builds and compiler wrappers can bring them back.
#if __FINITE_MATH_ONLY__ || (defined(__GCC_IEC_559) && __GCC_IEC_559 == 0) || FLT_EVAL_METHOD == 2
#error "Tegula must be built without fast-math flags, which would change its results."
#endif
