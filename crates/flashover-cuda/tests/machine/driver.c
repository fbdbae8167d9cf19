// A stand-in for the driver and NCCL. The card is as slow as can be: it does a piece of work only
// when the host waits for that, so a missing wait or a reused buffer shows in the results.
//
// FAKE_INIT is the result of `cuInit`, and FAKE_MAJOR the card's compute capability. The other
// rank has the same values as this one, unless FAKE_PEER is `absent`, `silent` or `lost`.

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct Stream Stream;
typedef struct {
  Stream* stream;
  int end;
} Event;
typedef struct {
  enum { COPY, WAIT, KERNEL, SUM } kind;
  void *to, *from;
  size_t len;
  Event event;
} Work;
struct Stream {
  Work work[1 << 14];
  _Atomic int queued, done;
};

// Tests read these.
_Atomic long pinned_bytes, waits, aborts, destroys;

static int setting(char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
static int peer_is(char* state) { return !strcmp(getenv("FAKE_PEER") ?: "", state); }
static int push(Stream* stream, Work work) {
  return stream->work[stream->queued] = work, stream->queued++, 0;
}
static _Atomic int is_in_sum;

static void reach(Event event) {
  for (Stream* stream = event.stream; stream && stream->done < event.end; stream->done++) {
    Work work = stream->work[stream->done];
    if (work.kind == COPY) memcpy(work.to, work.from, work.len);
    if (work.kind == WAIT) reach(work.event);
    if (work.kind == KERNEL) *(float*)work.to += work.len;
    if (work.kind == SUM && getenv("FAKE_PEER"))
      for (is_in_sum = 1; !aborts;) usleep(1000);
    if (work.kind == SUM)
      for (size_t i = 0; i < work.len; i++) ((float*)work.to)[i] *= 2;
  }
}

int cuDriverGetVersion(int* version) { return *version = VERSION, VERSION ? 0 : 34; }
int cuInit(int flags) { return setting("FAKE_INIT", 0); }
int cuGetErrorName(int error, char** name) { return *name = "NAME", 0; }
int cuGetErrorString(int error, char** text) { return *text = "the driver's text", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGetName(char* name, int len, int device) { return strcpy(name, "Fake"), 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  int kilohertz = 2619000, bus_bits = 5120, major = setting("FAKE_MAJOR", 9);
  return *value = which == 36 ? kilohertz : which == 37 ? bus_bits : which == 75 ? major : 0, 0;
}

static __thread void* current;
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = "context", 0; }
int cuCtxSetCurrent(void* context) { return current = context, 0; }
int cuMemAlloc_v2(void** at, size_t len) {
  return !current ? 201 : len >> 40 ? 2 : !(*at = calloc(len, 1));
}
int cuMemFree_v2(void* at) { return free(at), 0; }
int cuMemHostAlloc(void** at, size_t len, int flags) {
  return pinned_bytes += len, !(*at = malloc(len));
}
int cuMemFreeHost(void* at) { return free(at), 0; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t len, Stream* stream) {
  return push(stream, (Work){COPY, to, from, len});
}
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t len, Stream* stream) {
  return push(stream, (Work){COPY, to, from, len});
}

int cuStreamCreateWithPriority(Stream** stream, int flags, int priority) {
  return !(*stream = calloc(1, sizeof(Stream)));
}
int cuStreamSynchronize(Stream* stream) {
  return waits++, reach((Event){stream, stream->queued}), 0;
}
int cuStreamWaitEvent(Stream* stream, Event* event, int flags) {
  return push(stream, (Work){WAIT, .event = *event});
}
int cuEventCreate(Event** event, int flags) {
  return !current ? 201 : !(*event = calloc(1, sizeof(Event)));
}
int cuEventRecord(Event* event, Stream* stream) {
  return *event = (Event){stream, stream->queued}, 0;
}
int cuEventQuery(Event* event) {
  return event->stream && event->stream->done < event->end ? 600 : 0;
}
int cuEventSynchronize(Event* event) { return waits++, reach(*event), 0; }

// The only kernel adds its number of blocks to the float at its first word.
int cuModuleGetFunction(void** function, void* module, char* name) {
  return strcmp(name, "add_blocks") ? 500 : 0;
}
int cuLaunchKernel(void* function, unsigned blocks, int y, int z, int threads, int ty, int tz,
                   int shared, Stream* stream, void*** parameters, void* extra) {
  return push(stream, (Work){KERNEL, parameters[0][0], .len = blocks});
}

static int is_capturing;
int cuStreamBeginCapture_v2(Stream* stream, int mode) { return is_capturing++ ? 401 : 0; }
int cuStreamEndCapture(Stream* stream, Stream** graph) {
  memcpy(*graph = malloc(sizeof(Stream)), stream, sizeof(Stream));
  return stream->queued = is_capturing = 0;
}
int cuGraphInstantiateWithFlags(Stream** executable, Stream* graph, long flags) {
  return *executable = graph, 0;
}
int cuGraphLaunch(Stream* graph, Stream* stream) {
  for (int i = 0; i < graph->queued; i++) push(stream, graph->work[i]);
  return 0;
}

// As in NCCL, a call is in progress at first, and a sum reaches its stream only later.
enum { REMOTE_ERROR = 6, IN_PROGRESS = 7 };
typedef struct {
  char bytes[128];
} Id;
static struct {
  Stream* stream;
  Work work;
  int polls;
} late;

int ncclGetVersion(int* version) { return *version = setting("FAKE_NCCL", 22700), 0; }
char* ncclGetErrorString(int error) { return "NCCL's text"; }
int ncclCommInitRankConfig(void** comm, int ranks, Id id, int rank, void* config) {
  return *comm = "comm", IN_PROGRESS;
}
int ncclAllReduce(void* from, void* to, size_t len, int type, int operation, void* comm,
                  Stream* stream) {
  return late.stream = stream, late.work = (Work){SUM, to, from, len}, late.polls = 3, IN_PROGRESS;
}
int ncclCommGetAsyncError(void* comm, int* status) {
  if (aborts || destroys) abort();
  if (late.polls && !--late.polls) push(late.stream, late.work);
  *status = late.polls || peer_is("absent") ? IN_PROGRESS
            : is_in_sum && peer_is("lost")  ? REMOTE_ERROR
                                            : 0;
  return 0;
}
int ncclCommAbort(void* comm) { return aborts++, 0; }
int ncclCommDestroy(void* comm) { return destroys++, 0; }
