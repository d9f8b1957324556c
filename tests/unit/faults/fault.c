#include "tests/unit/faults/fault.h"

#include <stdatomic.h>

static _Atomic enum fault_kind armed_kind;
static struct injection armed;
static atomic_size_t call_count;

void fault_arm(struct injection fault)
{
    armed = fault;
    call_count = 0;
    armed_kind = fault.kind;
}

size_t fault_disarm(void)
{
    armed_kind = FAULT_NONE;
    return call_count;
}

bool fault_is_armed(void)
{
    return armed_kind != FAULT_NONE;
}

bool fault_strikes(enum fault_kind kind)
{
    if (kind != armed_kind)
        return false;

    size_t number = ++call_count;
    return number == armed.number || (armed.is_lasting && number > armed.number);
}
