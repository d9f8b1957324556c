/* tensord/op.h: adds ops to tensord from a shared library.
 *
 * A plugin describes each op with a `struct tensord_op`, and lists them with TENSORD_PLUGIN().
 * `tensord --op-plugin FILE` loads it at start, and ONNX nodes with that domain and name then run
 * its kernels. A plugin links with nothing of tensord's. This header is C11 and C++11.
 *
 * Threads: any thread may call a plugin's functions, and several may at once. None may keep a
 * pointer that it was given, or let an exception escape.
 *
 * Versions: tensord loads a plugin whose major version is its own, and whose minor version is not
 * newer. Within a major version, enums gain values, the structs that start with `struct_bytes` gain
 * fields at their end, for which zero means "as before", and nothing else changes. */
#ifndef TENSORD_OP_H
#define TENSORD_OP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSORD_OP_VERSION_MAJOR 1
#define TENSORD_OP_VERSION_MINOR 0

#define TENSORD_MAX_RANK 8

/* The numbers are ONNX's. */
enum tensord_dtype {
    TENSORD_FP32 = 1,
    TENSORD_UINT8 = 2,
    TENSORD_INT8 = 3,
    TENSORD_UINT16 = 4,
    TENSORD_INT16 = 5,
    TENSORD_INT32 = 6,
    TENSORD_INT64 = 7,
    TENSORD_BOOL = 9, /* one byte */
    TENSORD_FP16 = 10,
    TENSORD_FP64 = 11,
    TENSORD_UINT32 = 12,
    TENSORD_UINT64 = 13,
    TENSORD_BF16 = 16,
};

/* Attributes
 *
 * An op keeps its attributes in a struct of its own, its parameters, which tensord fills in for
 * each node. A node with an attribute that the op does not list is refused. */

/* The numbers are ONNX's. After each is the type of its field. */
enum tensord_attribute_type {
    TENSORD_ATTRIBUTE_FLOAT = 1,  /* float */
    TENSORD_ATTRIBUTE_INT = 2,    /* int64_t */
    TENSORD_ATTRIBUTE_STRING = 3, /* const char * */
    TENSORD_ATTRIBUTE_FLOATS = 6, /* struct tensord_floats */
    TENSORD_ATTRIBUTE_INTS = 7,   /* struct tensord_ints */
};

struct tensord_floats {
    const float *values;
    size_t count;
};

struct tensord_ints {
    const int64_t *values;
    size_t count;
};

struct tensord_attribute {
    const char *name;
    int32_t type;        /* an enum tensord_attribute_type */
    int32_t is_required; /* else its field keeps its default where a node leaves it out */
    size_t offset;       /* of its field in the parameters */
};

/* Shape inference
 *
 * It runs when a model is loaded, and so before sizes such as "batch" are known. A size is a handle
 * that stands for a number, a named dimension or a formula of those. Copy it from an input, or make
 * one with the node's functions. Two sizes that are always equal are usually the same handle. */

typedef const struct tensord_formula *tensord_size;

enum tensord_operator {
    TENSORD_ADD,
    TENSORD_SUBTRACT,
    TENSORD_MULTIPLY,
    TENSORD_DIVIDE, /* rounds down; 0 where b is 0 */
    TENSORD_MINIMUM,
    TENSORD_MAXIMUM,
    TENSORD_EQUAL, /* these three give 1 or 0 */
    TENSORD_LESS,
    TENSORD_LESS_EQUAL,
};

struct tensord_type {
    int32_t dtype; /* an enum tensord_dtype; 0 for an input that the node leaves out */
    int32_t rank;
    tensord_size dims[TENSORD_MAX_RANK];
};

struct tensord_node {
    size_t struct_bytes;
    const void *parameters;
    const struct tensord_type *inputs; /* the op's `input_count` of them */

    /* To be filled in: the op's `output_count` of them. */
    struct tensord_type *outputs;

    /* May be filled in, one for each input. Bit a says that position i along axis a of this input
     * affects only position i along axis a of the outputs, and in the same way for every i.
     * tensord may then cut a large request along that axis, or join several along it. */
    uint32_t *independent_axes;

    tensord_size (*constant)(struct tensord_node *node, int64_t value);
    tensord_size (*combine)(struct tensord_node *node, tensord_size a, enum tensord_operator how,
                            tensord_size b);

    /* The size's value, or `otherwise` if that depends on the request. */
    int64_t (*value_or)(struct tensord_node *node, tensord_size size, int64_t otherwise);

    /* Refuses every request for which `condition` is 0, before any kernel runs, or else the model
     * if that is all requests. The message is `rule`, after the shapes of the first two inputs. */
    void (*require)(struct tensord_node *node, tensord_size condition, const char *rule);

    /* Refuses the model, with a message as printf() formats it. */
    void (*refuse)(struct tensord_node *node, const char *format, ...);
};

/* Kernels */

/* Dense and row-major, in the memory of the kernel's device, and aligned to one element. */
struct tensord_tensor {
    void *data;    /* of an input, only to be read; of an output, to be written in full */
    int32_t dtype; /* 0 for an input that the node leaves out */
    int32_t rank;
    int64_t dims[TENSORD_MAX_RANK];
};

/* The shapes are those that inference gave, and meet what it required. Outputs overlap neither
 * inputs nor each other. An input may be empty, but no call is made if all outputs are. */
struct tensord_call {
    size_t struct_bytes;
    const void *parameters;
    const struct tensord_tensor *inputs, *outputs;

    /* NULL on the CPU. Else the cudaStream_t or hipStream_t on which to enqueue the work, with its
     * device current. The tensors' memory and `refused` last until that work is done. */
    void *stream;

    /* Why the kernel refuses or fails, with a NUL after it. Only the host may write it. */
    char *message;
    size_t message_bytes;

    /* Where device code finds bad data, it stores 1 here, which is like TENSORD_REFUSED. Write the
     * message beforehand. NULL for an op with TENSORD_OP_NEVER_REFUSES. */
    int32_t *refused;
};

enum tensord_result {
    TENSORD_OK,
    TENSORD_REFUSED, /* the data is wrong: this request alone gets a 400 */
    TENSORD_FAILED,  /* the kernel or the device is: every request in the batch gets a 500 */
};

typedef enum tensord_result tensord_kernel(const struct tensord_call *call);

/* Ops */

enum tensord_op_flag {
    /* Any bits will do as the inputs' elements, even those of a request that has failed. One call
     * may then hold the rows of many requests: the leading axes, if they are independent, become
     * [1,..,1,rows]. Without it, each call holds one request or a part of one. */
    TENSORD_OP_NEVER_REFUSES = 1,
};

struct tensord_op {
    size_t struct_bytes;       /* sizeof(struct tensord_op) */
    const char *domain, *name; /* the domain is not ONNX's own */
    uint32_t flags;            /* of enum tensord_op_flag */

    uint32_t input_count;
    uint32_t optional_input_count; /* how many of the last ones a node may leave out */
    uint32_t output_count;

    const struct tensord_attribute *attributes;
    size_t attribute_count;
    size_t parameters_bytes;
    const void *default_parameters; /* NULL for zeros */

    /* Must depend only on the node, since it may be asked more than once. */
    void (*infer)(struct tensord_node *node);

    /* Only `cpu` is required. Where a GPU has no kernel, that one runs, between transfers. */
    tensord_kernel *cpu, *cuda, *rocm;
};

/* Plugins */

struct tensord_plugin {
    size_t struct_bytes;
    uint32_t version_major, version_minor; /* these three fields stay in every version */
    const struct tensord_op *const *ops;
    size_t op_count;
};

/* The one symbol that tensord looks for. It is called once, and its result must last. */
__attribute__((visibility("default"))) const struct tensord_plugin *tensord_plugin_entry(void);

/* Defines it, given pointers to the ops: TENSORD_PLUGIN(&first, &second) */
#define TENSORD_PLUGIN(...)                                                                       \
    const struct tensord_plugin *tensord_plugin_entry(void)                                       \
    {                                                                                             \
        static const struct tensord_op *const tensord_ops[] = {__VA_ARGS__};                      \
        static const struct tensord_plugin tensord_self = {                                       \
            sizeof tensord_self, TENSORD_OP_VERSION_MAJOR, TENSORD_OP_VERSION_MINOR, tensord_ops, \
            sizeof tensord_ops / sizeof *tensord_ops};                                            \
        return &tensord_self;                                                                     \
    }

#ifdef __cplusplus
}
#endif

#endif
