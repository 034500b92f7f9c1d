/* The CUDA functions that must do more than report success, for cuda_stubs.py. The card has 16 GB, computes nothing
   and holds no data: its memory is only addresses, and whatever is copied from it is zeros. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { OUT_OF_MEMORY = 2, DEVICE_TO_HOST = 2, PAGE = 4096, MOST_KERNELS = 1 << 16, SHARED_MEMORY = 160 << 10 };

/* Python sets and reads these. */
int capability = 80;
size_t capacity = 16000000000;
_Atomic size_t allocated, peak, uploads, downloads;

static struct { const void *function; const char *name; _Atomic size_t launches; } kernels[MOST_KERNELS];
static size_t kernel_count;

const char *kernel_name(size_t index) { return index < kernel_count ? kernels[index].name : NULL; }
int take_launches(size_t index) { return atomic_exchange(&kernels[index].launches, 0); }

void __cudaRegisterFunction(void **binary, const void *function, char *code, const char *name) {
    kernels[kernel_count].function = function;
    kernels[kernel_count++].name = name;
}

int cudaLaunchKernel(const void *function) {
    for (size_t index = 0; index < kernel_count; index++)
        if (kernels[index].function == function) kernels[index].launches++;
    return 0;
}
int cudaLaunchKernelExC(const void *configuration, const void *function) { return cudaLaunchKernel(function); }
int __cudaLaunchKernel(const void *kernel) { return cudaLaunchKernel(kernel); }
int __cudaGetKernel(const void **kernel, const void *function) { *kernel = function; return 0; }

/* A region's size is in the page before it. */
int cudaMalloc(void **address, size_t size) {
    if (allocated + size > capacity) return OUT_OF_MEMORY;
    char *region = mmap(NULL, PAGE + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(region, PAGE, PROT_READ | PROT_WRITE);
    *(size_t *)region = size;
    *address = region + PAGE;
    if ((allocated += size) > peak) peak = allocated;
    return 0;
}

int cudaFree(char *address) {
    if (!address) return 0;
    size_t size = *(size_t *)(address - PAGE);
    allocated -= size;
    return munmap(address - PAGE, PAGE + size);
}

int cudaMemcpy(void *target, const void *source, size_t size, int direction) {
    if (direction < DEVICE_TO_HOST) uploads++;
    if (direction == DEVICE_TO_HOST) downloads++, memset(target, 0, size);
    return 0;
}
int cudaMemcpyAsync(void *target, const void *source, size_t size, int direction) {
    return cudaMemcpy(target, source, size, direction);
}

int cudaMallocHost(void **address, size_t size) { return posix_memalign(address, PAGE, size); }
int cudaFreeHost(void *address) { free(address); return 0; }
int cudaMemGetInfo(size_t *unused, size_t *total) { *unused = capacity - allocated; *total = capacity; return 0; }
const char *cudaGetErrorString(int error) { return error == OUT_OF_MEMORY ? "out of memory" : "unknown error"; }

/* The offsets are those of cudaDeviceProp in CUDA 13. */
int cudaGetDeviceProperties(char *properties) {
#define SET(type, offset, value) *(type *)(properties + offset) = value
    memset(properties, 0, 1008);
    SET(size_t, 288, capacity);
    SET(size_t, 296, 48 << 10);    /* sharedMemPerBlock */
    SET(int, 308, 32);             /* warpSize */
    SET(int, 320, 1024);           /* maxThreadsPerBlock */
    for (int axis = 0; axis < 3; axis++) {
        SET(int, 324 + 4 * axis, 1024);                     /* maxThreadsDim */
        SET(int, 336 + 4 * axis, axis ? 65535 : 2147483647); /* maxGridSize */
    }
    SET(int, 360, capability / 10);
    SET(int, 364, capability % 10);
    SET(int, 384, 108);            /* multiProcessorCount */
    SET(int, 604, 2048);           /* maxThreadsPerMultiProcessor */
    SET(size_t, 624, SHARED_MEMORY); /* sharedMemPerMultiprocessor */
    SET(size_t, 672, SHARED_MEMORY); /* sharedMemPerBlockOptin */
    return 0;
}

#define GIVES(function, type, value) int function(type *result) { *result = value; return 0; }
#define GIVES_HANDLE(function) GIVES(function, void *, malloc(1))
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cudaGetDeviceCount, int, 1)
GIVES(cudaGetDevice, int, 0)
GIVES(cudaDriverGetVersion, int, 13000)
GIVES(cudaRuntimeGetVersion, int, 13000)
GIVES(cudaDeviceGetAttribute, int, SHARED_MEMORY)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 1)
GIVES_HANDLE(cudaStreamCreateWithFlags)
GIVES_HANDLE(cudaEventCreateWithFlags)
GIVES_HANDLE(cublasCreate_v2)
GIVES_HANDLE(cublasLtCreate)
GIVES_HANDLE(cudnnCreate)
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cudnnGetReductionWorkspaceSize(void *handle, void *reduction, void *input, void *output, size_t *size) { return *size = 0; }
int cudnnGetReductionIndicesSize(void *handle, void *reduction, void *input, void *output, size_t *size) { return *size = 0; }
size_t cudnnGetVersion(void) { return 91400; }
