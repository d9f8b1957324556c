/* streams.c: the emulator's streams, events and graphs. All three are lists of commands. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/emulator.h"

struct command {
    struct command *next;
    void (*run)(const void *argument);
    size_t argument_bytes;
    max_align_t argument[];
};

struct queue {
    struct command *first, *last;
};

struct emulated_stream {
    const struct emulated_gpu *gpu;
    struct queue pending, captured;
    bool is_capture_spoilt;
};

struct emulated_graph {
    struct queue commands;
};

struct emulated_event {
    double ms;
};

static _Thread_local cudaStream_t capturing;

/* A stream runs on the thread that waits for it. */
static _Thread_local double clock_ms;

/* There is one set of fibers, and one shared memory. */
static pthread_mutex_t running_lock = PTHREAD_MUTEX_INITIALIZER;

static cudaError_t queue_add(struct queue *queue, void (*run)(const void *argument),
                             const void *argument, size_t argument_bytes)
{
    struct command *command = malloc(sizeof *command + argument_bytes);
    if (!command)
        return cudaErrorMemoryAllocation;
    *command = (struct command){.run = run, .argument_bytes = argument_bytes};
    memcpy(command->argument, argument, argument_bytes);

    *(queue->last ? &queue->last->next : &queue->first) = command;
    queue->last = command;
    return cudaSuccess;
}

static cudaError_t queue_add_all(struct queue *to, const struct queue *from)
{
    cudaError_t result = cudaSuccess;
    for (const struct command *at = from->first; at && result == cudaSuccess; at = at->next)
        result = queue_add(to, at->run, at->argument, at->argument_bytes);
    return result;
}

static void queue_clear(struct queue *queue)
{
    while (queue->first) {
        struct command *command = queue->first;
        queue->first = command->next;
        free(command);
    }
    queue->last = NULL;
}

/* Streams */

void emulator_spoil_capture(void)
{
    if (capturing)
        capturing->is_capture_spoilt = true;
}

cudaError_t emulator_forbid_capture(void)
{
    if (!capturing)
        return cudaSuccess;
    emulator_journal("illegal call in a capture");
    emulator_spoil_capture();
    return cudaErrorStreamCaptureUnsupported;
}

static cudaError_t check_stream(cudaStream_t stream)
{
    return stream->gpu == emulator_current_gpu() ? emulator_health() : cudaErrorInvalidDevice;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    if (flags != cudaStreamNonBlocking)
        return cudaErrorInvalidValue;

    *out = malloc(sizeof **out);
    if (!*out)
        return cudaErrorMemoryAllocation;
    **out = (struct emulated_stream){.gpu = emulator_current_gpu()};
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    cudaError_t result = cudaStreamSynchronize(stream);
    queue_clear(&stream->pending);
    free(stream);
    return result;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    if (emulator_forbid_capture() != cudaSuccess)
        return cudaErrorStreamCaptureUnsupported;

    pthread_mutex_lock(&running_lock);
    emulator_open_memory(true);
    for (struct command *at = stream->pending.first; at && check_stream(stream) == cudaSuccess;
         at = at->next)
        at->run(at->argument);
    emulator_open_memory(false);
    pthread_mutex_unlock(&running_lock);

    queue_clear(&stream->pending);
    return check_stream(stream);
}

cudaError_t emulator_enqueue(cudaStream_t stream, void (*run)(const void *argument),
                             const void *argument, size_t argument_bytes)
{
    cudaError_t result = check_stream(stream);
    if (result != cudaSuccess)
        return result;
    if (stream->is_capture_spoilt)
        return cudaErrorStreamCaptureInvalidated;
    return queue_add(stream == capturing ? &stream->captured : &stream->pending, run, argument,
                     argument_bytes);
}

/* Events */

void emulator_spend_ms(float ms)
{
    clock_ms += ms;
}

cudaError_t cudaEventCreate(cudaEvent_t *out)
{
    *out = calloc(1, sizeof **out);
    return *out ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

static void run_event(const void *argument)
{
    (*(const cudaEvent_t *)argument)->ms = clock_ms;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    event->ms = -1;
    return emulator_enqueue(stream, run_event, &event, sizeof(cudaEvent_t));
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    *ms = (float)(end->ms - start->ms);
    return start->ms < 0 || end->ms < 0 ? cudaErrorIllegalState : cudaSuccess;
}

/* Graphs */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode)
{
    if (capturing || mode != cudaStreamCaptureModeThreadLocal)
        return cudaErrorIllegalState;

    cudaError_t result = check_stream(stream);
    if (result == cudaSuccess)
        capturing = stream;
    return result;
}

static cudaError_t graph_create(struct emulated_graph **out, const struct queue *commands)
{
    *out = calloc(1, sizeof **out);
    if (*out && queue_add_all(&(*out)->commands, commands) == cudaSuccess)
        return cudaSuccess;

    cudaGraphDestroy(*out);
    *out = NULL;
    return cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out)
{
    if (stream != capturing)
        return cudaErrorIllegalState;

    *out = NULL;
    cudaError_t result = stream->is_capture_spoilt || emulator_has_fault("nograph")
                             ? cudaErrorStreamCaptureInvalidated
                             : graph_create(out, &stream->captured);
    emulator_journal("capture %s", result == cudaSuccess ? "done" : "failed");

    queue_clear(&stream->captured);
    stream->is_capture_spoilt = false;
    capturing = NULL;
    return result;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph,
                                          unsigned long long flags)
{
    return flags == 0 ? graph_create(out, &graph->commands) : cudaErrorInvalidValue;
}

/* Each is longer than the last, which is as uneven as can be. */
static void run_launch_delay(const void *argument)
{
    (void)argument;
    static _Thread_local float delay_ms;
    emulator_spend_ms(++delay_ms);
}

/* With only events enqueued, a GPU has reached them and waits for the host. */
static bool has_work(cudaStream_t stream)
{
    const struct command *at = stream->pending.first;
    while (at && at->run == run_event)
        at = at->next;
    return at != NULL;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream)
{
    cudaError_t result = emulator_forbid_capture();
    if (result != cudaSuccess || (result = check_stream(stream)) != cudaSuccess)
        return result;

    emulator_journal("graph launch");
    if (!has_work(stream))
        result = queue_add(&stream->pending, run_launch_delay, "", 0);
    return result == cudaSuccess ? queue_add_all(&stream->pending, &graph->commands) : result;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    if (!graph)
        return cudaErrorInvalidValue;
    queue_clear(&graph->commands);
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph)
{
    return cudaGraphDestroy(graph);
}
