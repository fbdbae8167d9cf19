// Stand-ins for NVIDIA's libraries. A macro says which one to build.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef CUDNN
// Like the real front library, it finds the graph library by its bare name or aborts.
size_t cudnnGetVersion(void) {
  void* graph = dlopen("libcudnn_graph.so.9", RTLD_LAZY);
  if (!graph) abort();
  return ((size_t (*)(void))dlsym(graph, "cudnnGetVersion"))();
}
#endif

#ifdef CUDNN_GRAPH
extern void* __dso_handle;
int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);
static void nothing(void* unused) {}

// Like the real one, it cannot be unloaded until the calling thread ends.
size_t cudnnGetVersion(void) {
  __cxa_thread_atexit_impl(nothing, NULL, &__dso_handle);
  return VERSION;
}
size_t cudnnGetCudartVersion(void) { return MAJOR * 1000; }
#endif

#ifdef CUBLASLT
size_t cublasLtGetVersion(void) { return MAJOR * 10000 + 102; }
#endif

#ifdef NVRTC
// An image is its kind, the first option, and the number of compilations so far.
static char option[64], image[128];
static int compilations;

int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = 1, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int* all) { return all[0] = 75, all[1] = 90, 0; }
int nvrtcCompileProgram(void* program, int count, char** options) {
  return strcpy(option, options[0]), compilations++, 0;
}
static size_t make(char* kind) { return sprintf(image, "%s %s %d", kind, option, compilations); }
int nvrtcGetCUBINSize(void* program, size_t* size) { return *size = make("cubin"), 0; }
int nvrtcGetPTXSize(void* program, size_t* size) { return *size = make("ptx"), 0; }
int nvrtcGetCUBIN(void* program, char* to) { return memcpy(to, image, strlen(image)), 0; }
int nvrtcGetPTX(void* program, char* to) { return nvrtcGetCUBIN(program, to); }
#endif

#ifdef NCCL
// It is only good for being found. The one that sums is in `driver.c`.
const char banner[] = "NCCL version 2.27.0+cuda13.0";
int ncclGetVersion(int* version) { return *version = 22700, 0; }
#endif
