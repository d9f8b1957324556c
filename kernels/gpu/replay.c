/* replay.c: recordings, as the runtime's graphs.
 *
 * A graph keeps the arguments that its launches were captured with. So a launch of a live step gets
 * only the address of a `struct gpu_live`, and a grid with blocks to spare. Before each replay, one
 * copy brings the device those structs and the tasks that they point to. */
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/gpu/gpu.h"
#include "kernels/gpu/profiler.h"

/* A transformer has one or two in each layer. */
#define MAX_LIVE_LAUNCHES 256

/* The lists start with the `struct gpu_live`. */
#define HEADER_BYTES (MAX_LIVE_LAUNCHES * sizeof(struct gpu_live))

/* Room for about a thousand tasks, and for sixteen times as many. */
#define LEAST_LIST_BYTES MIB
#define MOST_LIST_BYTES (16 * MIB)

struct recording {
    GPU(GraphExec_t) graph;
    uint64_t moves; /* the stream's, when it was made */
    bool awaits_profiler;
    uint64_t profiler_round;

    size_t launch_count;
    struct live_launch {
        size_t step; /* one with nothing to do launches nothing, so the order does not tell */
        const void *entry;
        int64_t blocks;
    } launches[MAX_LIVE_LAUNCHES];
};

static enum status fail_to_fit(struct error *err)
{
    return fail(err, ST_UNAVAILABLE, "the launches do not fit the recording");
}

/* Live launches */

static enum status record_launch(struct stream *stream, struct gpu_program program, int64_t blocks,
                                 struct error *err)
{
    struct recorder *recorder = &gpu_stream_of(stream)->recorder;
    const struct recording *earlier = recorder->recording;
    size_t at = recorder->launches;
    if (at == MAX_LIVE_LAUNCHES)
        return fail_to_fit(err);

    /* The same tokens take more blocks if they come as many short texts. A spare block only reads
     * the count. */
    blocks = MIN(2 * blocks, GPU_MAX_BLOCKS);
    if (earlier && at < earlier->launch_count)
        blocks = MAX(blocks, earlier->launches[at].blocks);

    recorder->draft->launches[at] = (struct live_launch){recorder->steps, program.entry, blocks};
    recorder->draft->launch_count = ++recorder->launches;
    struct gpu_work work = {.live = (const struct gpu_live *)recorder->lists.on_device + at};
    return gpu_stream_start(stream, program, blocks, &work, err);
}

enum status gpu_launch_live(struct stream *stream, const struct task_list *list, int64_t blocks,
                            struct error *err)
{
    struct recorder *recorder = &gpu_stream_of(stream)->recorder;
    struct task_ring *lists = &recorder->lists;
    if (task_list_bytes(list) > lists->capacity - lists->used) {
        recorder->wanted_capacity = MIN(4 * lists->capacity, MOST_LIST_BYTES);
        return fail_to_fit(err);
    }

    size_t first = lists->used;
    lists->used += task_list_bytes(list);
    if (recorder->mode == MODE_RECORDING)
        return record_launch(stream, list->program, blocks, err);

    const struct recording *recording = recorder->recording;
    size_t at = recorder->launches++;
    if (at >= recording->launch_count)
        return fail_to_fit(err);

    const struct live_launch *place = &recording->launches[at];
    if (place->step != recorder->steps || place->entry != list->program.entry ||
        place->blocks < blocks)
        return fail_to_fit(err);

    memcpy(lists->on_host + first, list->bytes, task_list_bytes(list));
    ((struct gpu_live *)lists->on_host)[at] = (struct gpu_live){
        .count = (int64_t)list->count, .blocks = blocks, .list = lists->on_device + first};
    return ST_OK;
}

/* Beginnings and ends */

static enum status make_room(struct stream *stream, struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    size_t capacity = MAX(own->recorder.wanted_capacity, LEAST_LIST_BYTES);
    if (capacity <= own->recorder.lists.capacity)
        return ST_OK;

    own->moves++;
    return task_ring_resize(&own->recorder.lists, stream->device, capacity, err);
}

static void enter(struct recorder *recorder, enum stream_mode mode,
                  const struct recording *recording)
{
    recorder->mode = mode;
    recorder->is_step_live = mode == MODE_REPLAYING;
    recorder->recording = recording;
    recorder->steps = recorder->launches = 0;
    recorder->lists.used = HEADER_BYTES;
}

static void leave(struct recorder *recorder)
{
    enter(recorder, MODE_DIRECT, NULL);
    free(recorder->draft);
    recorder->draft = NULL;
}

gpu_result gpu_end_capture(gpu_stream_handle stream, GPU(GraphExec_t) * out)
{
    GPU(Graph_t) graph;
    gpu_result result = GPU(StreamEndCapture)(stream, &graph);
    if (result != GPU(Success))
        return result;

    if (out)
        result = GPU(GraphInstantiateWithFlags)(out, graph, 0);
    GPU(GraphDestroy)(graph);
    return result;
}

static enum status record_begin(struct stream *stream, const struct recording *earlier,
                                struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    TRY(make_room(stream, err));
    TRY(gpu_select(stream->device, err));

    struct recording *draft = calloc(1, sizeof *draft);
    if (!draft)
        return fail_no_memory(err);
    draft->moves = own->moves;
    draft->profiler_round = profiler_round(gpu_device_of(stream->device)->profiler);

    /* Other threads go on allocating and waiting meanwhile. */
    gpu_result result = GPU(StreamBeginCapture)(own->handle, GPU(StreamCaptureModeThreadLocal));
    if (result != GPU(Success)) {
        free(draft);
        return gpu_check(stream->device, "beginning a capture", result, err);
    }

    enter(&own->recorder, MODE_RECORDING, earlier);
    own->recorder.draft = draft;
    own->awaits_profiler = false;
    return ST_OK;
}

static enum status record_end(struct stream *stream, struct recording **out, struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    struct recording *draft = own->recorder.draft;
    gpu_result result = gpu_end_capture(own->handle, &draft->graph);
    if (result == GPU(Success)) {
        draft->awaits_profiler = own->awaits_profiler;
        *out = draft;
        own->recorder.draft = NULL;
    }

    leave(&own->recorder);
    return gpu_check(stream->device, "ending a capture", result, err);
}

static enum status replay_begin(struct stream *stream, const struct recording *recording,
                                struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    TRY(make_room(stream, err));
    if (recording->moves != own->moves)
        return fail(err, ST_EXPIRED, "the stream's memory has moved");
    if (recording->awaits_profiler &&
        recording->profiler_round != profiler_round(gpu_device_of(stream->device)->profiler))
        return fail(err, ST_EXPIRED, "the profiler has news");

    enter(&own->recorder, MODE_REPLAYING, recording);
    return ST_OK;
}

static enum status replay_end(struct stream *stream, struct error *err)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    const struct recording *recording = own->recorder.recording;
    struct task_ring lists = own->recorder.lists;
    bool is_complete = own->recorder.launches == recording->launch_count;
    leave(&own->recorder);
    if (!is_complete)
        return fail_to_fit(err);

    if (recording->launch_count > 0)
        TRY(gpu_stream_copy(stream, COPY_TO_DEVICE, lists.on_device, lists.on_host, lists.used,
                            err));
    TRY(gpu_stream_use(stream, err));
    return gpu_check(stream->device, "launching a graph",
                     GPU(GraphLaunch)(recording->graph, own->handle), err);
}

static void mark_step(struct stream *stream, bool is_live)
{
    struct recorder *recorder = &gpu_stream_of(stream)->recorder;
    recorder->is_step_live = is_live;
    recorder->steps += is_live;
}

static void abandon(struct stream *stream)
{
    struct gpu_stream *own = gpu_stream_of(stream);
    if (own->recorder.mode == MODE_RECORDING && gpu_end_capture(own->handle, NULL) != GPU(Success))
        GPU(GetLastError)();
    leave(&own->recorder);
}

static void recording_destroy(struct stream *stream, struct recording *recording)
{
    GPU(SetDevice)(gpu_device_of(stream->device)->index);
    GPU(GraphExecDestroy)(recording->graph);
    free(recording);
}

const struct replay_ops gpu_replay_ops = {
    .record_begin = record_begin,
    .record_end = record_end,
    .replay_begin = replay_begin,
    .replay_end = replay_end,
    .mark_step = mark_step,
    .abandon = abandon,
    .destroy = recording_destroy,
};
