/* batch.h: where the tensors of one batch lie. Private to the runner. */
#pragma once

#include "graph/compiler/program.h"
#include "graph/runtime/runner.h"

struct region {
    struct device *device;
    enum memory_kind kind;
    char *data;
    size_t capacity_bytes;
    int wasteful_batches; /* the latest, which all needed only a small part of it */
};

/* What a stream keeps from batch to batch. */
struct batch_memory {
    struct region tables;        /* the arrays of `struct batch` */
    struct region workspaces[2]; /* by `on_device` */
    uint64_t moves;              /* how often a workspace has been replaced */

    /* A stack: each further segment takes the next, and so does a subgraph while it runs. */
    struct batch_memory *next;
};

struct slot_place {
    const struct region *workspace;
    size_t offset_bytes;
};

struct batch {
    /* Set by the runner. */
    struct runner *runner;
    struct batch_memory *memory;
    const struct program *program;
    const struct plan *plan;
    struct piece *pieces;
    size_t count;
    const int64_t *capacities; /* [bucket dimension of the plan]: to lay out, in place of the
                                  totals; or NULL */

    const int64_t **values; /* [piece]: of the program's dims */
    int64_t *starts;        /* [buffer][piece + 1]: in elements, within a scratch buffer */
    struct slot_place *slots;

    struct batch_memory *last_memory; /* that it has laid out */
    int64_t held_bytes;               /* by its pieces' `used`, and by the batches that call it */

    struct launch launch;    /* of the step that is running */
    struct call *calls;      /* the launch's */
    struct tensor *operands; /* the calls', end to end */
    size_t *owners;          /* [call]: its piece, in a per-item step */

    struct fault *faults; /* [step that may fault][piece] */
    size_t faults_used;   /* by the steps launched so far */
    size_t steps_checked, faults_checked;
};

struct batch_memory batch_memory_for(struct device *device, struct device *host);
void batch_memory_fini(struct batch_memory *memory);

/* Between batches: frees what late sizes took, if that is much. */
void batch_memory_trim(struct batch_memory *memory);

/* Sets `plan`, for the device of the batch's memory. */
MUST_CHECK enum status batch_find_plan(struct batch *batch, struct error *err);

/* A batch of one of the caller's subgraphs, with no pieces yet. */
MUST_CHECK enum status batch_init_inner(struct batch *batch, struct batch *caller,
                                        const struct program *program, struct piece *pieces,
                                        struct error *err);

/* The first works out each piece's sizes. The second works out every offset, and grows the memory
 * to fit. */
MUST_CHECK enum status batch_evaluate(struct batch *batch, struct error *err);
MUST_CHECK enum status batch_lay_out(struct batch *batch, struct error *err);

/* The same for a later segment, once its dims have their values. */
MUST_CHECK enum status batch_lay_out_segment(struct batch *batch, const struct segment *segment,
                                             struct error *err);

/* The sum of a dim over the pieces. Saturates. */
int64_t batch_total(const struct batch *batch, const struct dim *dim);

/* The rows of a packed step, with any filler. */
int64_t batch_rows(const struct batch *batch, const struct step *step);

/* Where the elements of piece `at` start in a buffer. */
char *batch_piece_data(const struct batch *batch, const struct plan_buffer *buffer, size_t at);

/* The elements of all pieces in a scratch buffer, with any filler. */
int64_t batch_elements(const struct batch *batch, const struct plan_buffer *buffer);

/* The tensor that an operand of a per-item step is for piece `at`. */
MUST_CHECK enum status batch_bind_operand(const struct batch *batch, const struct step *step,
                                          const struct operand *operand, size_t at,
                                          struct tensor *tensor, struct error *err);

/* Adds to the launch the call for piece `at`, unless that is empty. For a packed step, `at` is 0
 * and `rows` counts those of all pieces. */
MUST_CHECK enum status batch_add_call(struct batch *batch, const struct step *step, size_t at,
                                      int64_t rows, struct error *err);
