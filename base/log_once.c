#include "base/log_once.h"

#include <stdatomic.h>
#include <stddef.h>

#define SLOT_COUNT 1021

static atomic_bool is_mentioned[SLOT_COUNT];

bool log_is_first_mention(const char *subject)
{
    size_t slot = 0;
    for (const char *at = subject; *at; at++)
        slot = (slot * 257 + (unsigned char)*at) % SLOT_COUNT;
    return !atomic_exchange(&is_mentioned[slot], true);
}
