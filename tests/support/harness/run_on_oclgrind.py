"""A script for `oclgrind` that runs kernel cases. Its arguments are `SEED_COUNT FAMILY...`."""

import sys

from lite_targets.opencl.memory import MemoryPlan
from support.harness.opencl import MALI, WIDE_CPU, check_case, open_test_device, override_properties


def allocate_separate_objects(plan, device):
    """Allocate a buffer per tensor, since Oclgrind checks only the bounds of whole objects."""
    memory = {value: device.create_buffer(size) for value, (_, size) in plan.regions.items()}
    images = {
        image: device.create_image(image.dtype, image.image_size) for image in plan.images.values()
    }
    memory.update((value, images[image]) for value, image in plan.images.items())
    return {value: memory[owner] for value, owner in plan.owners.items()}


assert "Oclgrind" in open_test_device().name and open_test_device().properties.max_group_size == 16
MemoryPlan.allocate_memory = allocate_separate_objects
SETTINGS = (("buffers", MALI), ("images", MALI), ("buffers", WIDE_CPU), ("buffers", WIDE_CPU))
for index, family in enumerate(sys.argv[2:]):
    for seed in range(int(sys.argv[1])):
        storage, properties = SETTINGS[(index + seed) % len(SETTINGS)]
        with override_properties(**properties):
            check_case(family, seed, storage)
