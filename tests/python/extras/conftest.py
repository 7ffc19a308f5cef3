from backend.conftest import fresh_compiler  # noqa: F401
from torch_glue.conftest import device, seeded  # noqa: F401
