/* quick.h: the one rule for what an event loop may do itself.
 *
 * Work is quick if it takes no longer than handing it to another thread and getting it back.
 * Whoever is about to do some adds up its cost from these rates, which need only be right within a
 * factor of two. */
#pragma once

#include <math.h>
#include <stdbool.h>

#define QUICK_NS 1e5

/* For work that may take any time, such as compiling or reading a file. */
#define UNBOUNDED_NS INFINITY

/* For each byte. */
#define COPY_BYTE_NS 0.2
#define BASE64_BYTE_NS 0.75
#define PROTOBUF_BYTE_NS 1.5
#define JSON_BYTE_NS 3.0
#define TOKENIZE_BYTE_NS 100.0

/* For each element of a tensor. */
#define SCAN_ELEMENT_NS 2.0
#define PRINT_ELEMENT_NS 50.0
#define REWORK_ELEMENT_NS 200.0 /* sorting or compressing */

/* For each of a model's inputs and outputs, and for each task that is made. */
#define PORT_NS 200.0
#define TASK_NS 5000.0

static inline bool is_quick(double cost_ns)
{
    return cost_ns <= QUICK_NS;
}
