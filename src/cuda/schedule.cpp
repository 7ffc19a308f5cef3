#include "cuda/schedule.h"

#include "cuda/barriers.h"

namespace tegula::cuda {

BlockSchedule::BlockSchedule(const ir::Program& program, const ir::Block& body, int architecture) {
  const Uses uses = local_uses(program, body);
  fragments = plan_fragments(program, body, uses);
  memory = place_locals(program, body, uses, fragments, architecture);
  copies = plan_copies(program, body, uses, architecture, memory);
  barriers =
      place_barriers(program, body, [&](int buffer) { return is_in_registers(buffer); }, copies);
}

}  // namespace tegula::cuda
