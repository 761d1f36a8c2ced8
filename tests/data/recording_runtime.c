/* Takes the place of the CUDA runtime's calls in an exported file, so that a test sees its launches with no GPU. */
#include <stdint.h>

int (*on_launch)(const void* config, const void* kernel, void** arguments);

int __wrap_cudaLaunchKernelExC(const void* config, const void* kernel, void** arguments) {
  return on_launch(config, kernel, arguments);
}

int __wrap_cudaFuncSetAttribute(const void* kernel, int attribute, int value) { return 0; }

/* Both of the driver's encoders start with these arguments. The map gets the address, and then the extents. */
static int encode(uint64_t* map, int type, uint32_t rank, void* address, const uint64_t* extents) {
  map[0] = (uint64_t)address;
  for (uint32_t axis = 0; axis < rank; ++axis) map[1 + axis] = extents[axis];
  return 0;
}

int __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** function) {
  *function = (void*)encode;
  return 0;
}
