/* kernel.h: a kernel is one way to compute one op of ops.h on one kind of device.
 *
 * A kernel is bound to a step when a plan is compiled, and launched once for each batch. A launch
 * is a list of calls: one for a packed step, whose operands hold every request's rows, and
 * otherwise one for each request, each with its own shapes and attributes.
 *
 * On the CPU, an output's bits depend only on the inputs that the op reads for it: never on the
 * thread count, the other calls, its position among the rows, or the alignment of the data. */
#pragma once

#include "base/status.h"
#include "base/tensor.h"
#include "kernels/ops.h"

/* In a signature: a dimension or stride that is known only at run time. */
#define DYNAMIC INT64_MIN

/* How far past a packed weight's end a kernel may read. */
#define PACKING_SLACK_BYTES 64

struct stream;
struct string_store;

/* Bad data that only a kernel can find. It fails that call's request and no other. */
struct fault {
    int64_t index; /* is not in [-limit, limit) */
    int64_t limit;
    int32_t raised;
    int32_t status;   /* of a reason, unless that is ST_INVALID */
    char reason[168]; /* if not empty, this is what is wrong, and not an index */
};

/* Each operand that ops.h gives the op can be read, and an optional one may be absent. To make a
 * call by hand, see call_draft.h. */
struct call {
    const union op_attrs *attrs;
    const struct tensor *in, *out;
    int in_count, out_count;
    struct fault *fault; /* for gathers: zeroed MEMORY_STAGING, read once the stream is idle */
    struct string_store *strings; /* for the strings that it makes, if it may fault */
};

/* For code that serves several ops: an input, which is absent if the op has none so late. */
static inline const struct tensor *call_input(const struct call *call, int input)
{
    static const struct tensor absent = {NULL, 0, NULL, DT_NONE, {0, {0}}, {0}};
    return input < call->in_count ? &call->in[input] : &absent;
}

/* A set of operands has a bit for each, and its last bit stands for all later ones too. */
#define ALL_OPERANDS (~0U)

static inline bool has_operand(unsigned set, int operand)
{
    return set >> (operand < 31 ? operand : 31) & 1;
}

/* How a long computation lets shorter work in. Any thread may ask `is_due`, which also tells that
 * the computation is making progress. If it is true, the thread that launched the computation
 * brings it to rest and calls `give_way`, which may launch other work on the same stream. */
struct yield {
    bool (*is_due)(struct yield *yield);
    void (*give_way)(struct yield *yield);
};

/* The launch and its calls last only until `run` returns; the tensors' memory lasts until the
 * stream has been waited for. */
struct launch {
    struct stream *stream;
    const void *state; /* from `prepare` */
    const struct call *calls;
    size_t count; /* at least 1 */

    /* Optional, for kernels that compute before they return: whether nobody wants this call's
     * outputs any longer, so that they may be left unfinished. Any thread may ask. */
    bool (*is_abandoned)(const struct launch *launch, size_t call);
    struct yield *yield; /* optional, likewise */
};

/* A signature is a call as it is known at load. Every later call has the same types, ranks and
 * operands present, and the same dimensions and strides but for the DYNAMIC ones. `data` is NULL,
 * except for constants, where it points to host memory. Attention's attributes may differ from
 * call to call; other ops' do not. */
struct kernel {
    const char *op;
    const char *name;
    unsigned needs; /* bits of the device's `features` */

    /* Optional: whether this kernel can run every call with this signature. */
    bool (*accepts)(const struct call *signature);

    /* Optional: makes the state for one step, such as packed weights. The state is read-only
     * afterwards, since several streams share it, and goes to `release` in the end. */
    enum status (*prepare)(struct device *device, const struct call *signature, void **state,
                           struct error *err);
    void (*release)(struct device *device, void *state);
    unsigned prepared_inputs; /* bit i: the state replaces input i, whose `data` is then NULL */

    /* Enqueues the calls on the stream. */
    enum status (*run)(const struct launch *launch, struct error *err);

    /* Optional: as `prepare`, but may pack input 1 where it lies, and so needs no room for a copy.
     * The caller keeps those bytes, and PACKING_SLACK_BYTES after them, for the state alone. */
    enum status (*prepare_in_place)(struct device *device, const struct call *signature,
                                    void **state, struct error *err);
};

/* The device's best usable kernel for the op that accepts the signature, or NULL. */
const struct kernel *kernel_find(const struct device *device, const char *op,
                                 const struct call *signature);

/* Whether the device has what the kernel needs, and has not switched it off. */
bool kernel_is_usable(const struct device *device, const struct kernel *kernel);

/* Refuses, with ST_INTERNAL, a view that is in the wrong memory for `device`, one that is too small
 * for its shape, and an output whose strides overlap. */
MUST_CHECK enum status call_check(const struct call *call, const struct kernel *kernel,
                                  const struct device *device, struct error *err);

/* The plain kernels that define each op and are the CPU's last resort. They accept everything,
 * compute in double precision on the calling thread, and need no stream. */
const struct kernel *reference_kernel(const char *op);
