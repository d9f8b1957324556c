/* gate.h: lets one part hold a job back for a resource, without knowing who runs the job. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* A zeroed gate is open. */
struct gate {
    atomic_bool is_closed;
    void (*on_open)(struct gate *gate); /* set by whoever runs the job, before the gate can close */
};

static inline void gate_close(struct gate *gate)
{
    atomic_store(&gate->is_closed, true);
}

/* Any thread. It does not run the job, and does not block for long. */
static inline void gate_open(struct gate *gate)
{
    if (atomic_exchange(&gate->is_closed, false))
        gate->on_open(gate);
}
