/* containers.h: ONNX's sequences and optionals, which exist only while a file is imported.
 *
 * A sequence whose length is known at load is a list of values, and costs nothing. Any other is
 * *packed* into two ordinary tensors with late sizes: all its items' elements end to end, and a row
 * of sizes for each item. An optional is a sequence and a truth, and an optional tensor is a
 * sequence of one item or none. Containers never change, and failures go to the graph. */
#pragma once

#include "graph/ir/subgraph.h"
#include "models/onnx/compose.h"

/* A longer sequence is packed, since each change to a list copies it. */
#define MAX_LISTED_ITEMS 256

/* In place of the items' rank. */
enum {
    NO_ITEMS = -1,
    MIXED_RANKS = -2,
};

struct container_type {
    enum dtype dtype;
    struct dims shape; /* of each item, with NULL where they may differ */
    bool is_optional_tensor;
};

/* The tensors by which a container enters and leaves a subgraph. */
enum container_part {
    PART_ELEMENTS, /* [total] */
    PART_SIZES,    /* INT64 [count,MAX_RANK], with 1 past an item's rank */
    PART_PRESENCE, /* BOOL [], false for an empty optional */
    PART_COUNT,
};

struct container {
    struct value handle; /* which stands for it among the file's values, and has no datatype */
    struct container_type type;

    struct value **items; /* NULL unless it is a list */
    size_t item_count;

    struct value *parts[PART_COUNT]; /* a list gets the first two when it is packed */
    struct value *offsets;           /* INT64 [count+1]: where each item starts, and the total */
};

/* NULL for a tensor. */
struct container *as_container(struct value *value);

/* A value that stands for a copy of the container. */
struct value *container_value(struct graph *graph, struct container container);

struct container container_of_list(struct graph *graph, enum dtype dtype,
                                   struct value *const *items, size_t count);
struct container container_of_parts(struct graph *graph, struct container_type type,
                                    struct value *const *parts);

/* A container as it is, and a tensor as an optional that holds it. */
struct container container_from(struct graph *graph, struct value *value);

/* An optional that holds x where `presence` is 1, and is empty where that is 0. */
struct container optional_of(struct graph *graph, struct value *x, const struct dim *presence);

/* Its PART_COUNT parts. */
struct value *const *container_pack(struct graph *graph, struct container *container);

/* As subgraph_capture(), for a tensor or a container. */
struct value *capture_value(struct graph *graph, struct graph *home, struct value *value);

/* The type that holds the items of both. */
struct container_type join_types(struct graph *graph, struct container_type a,
                                 struct container_type b);

/* What the graph around a subgraph knows of one of its types. */
struct container_type type_outside(const struct graph *subgraph, struct container_type type);

const struct dim *container_length(struct graph *graph, const struct container *container);

/* The item at a position from 0, which the caller has kept in range. */
struct value *container_item(struct graph *graph, struct container *container,
                             const struct dim *position);

/* The items before `from`, then those of `middle` unless it is NULL, then those from `to` on. */
struct container container_splice(struct graph *graph, struct container *container,
                                  const struct dim *from, const struct dim *to,
                                  struct container *middle);

/* An optional tensor's tensor, which a request must have. */
struct value *optional_tensor(struct graph *graph, struct container *container);
