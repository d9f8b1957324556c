/* lists.h: attributes that hold a list, however long, and tables that are made of them. */
#pragma once

#include "base/text.h"
#include "models/onnx/import.h"

/* Dense, and as lasting as the graph. An attribute that is absent gives an empty one. */
struct list {
    const char *name;
    const void *data;
    enum dtype dtype;
    int64_t count;
};

struct list attribute_ints(struct import *import, const char *name);
struct list attribute_floats(struct import *import, const char *name);
struct list attribute_strings(struct import *import, const char *name);
struct list attribute_elements(struct import *import, const char *name); /* of a tensor */

/* Of two attributes that say the same in different types, the one that is given. */
struct list either_list(struct import *import, struct list a, struct list b);

/* These return whether the graph is still sound. */
bool require_count(struct import *import, struct list list, int64_t count);
bool require_given(struct import *import, struct list list);
bool require_numbers(struct import *import, struct list list);

static inline int64_t list_int(struct list list, int64_t i)
{
    return element_load_int(list.data, list.dtype, i);
}

static inline double list_number(struct list list, int64_t i)
{
    return element_load_double(list.data, list.dtype, i);
}

static inline struct text list_text(struct list list, int64_t i)
{
    return ((const struct text *)list.data)[i];
}

/* A constant of rank 1. */
struct value *list_constant(struct graph *graph, struct list list);

/* The list 0, 1, .. count - 1 of INT32. */
struct list list_of_positions(struct graph *graph, int64_t count);

/* For each entry, the place of the last one that equals it. NULL if memory runs out. */
const int32_t *last_places(struct graph *graph, struct list list);

/* For each element of x, the value that stands where the equal key does; of several, the last. For
 * any other it is the fallback, a list of one value, or if that is empty the request fails. */
struct value *map_through(struct import *import, struct value *x, struct list keys,
                          struct list values, struct list fallback);

/* As a constant of BYTES. */
struct value *import_string_tensor(struct graph *graph, const Onnx__Tensor *tensor);
