/* monitor.h: how the caller of a load follows it, and ends it early. */
#pragma once

#include "models/hub/hub.h"

struct load_monitor {
    struct hub_access hub;

    /* Runs after each piece of a file is read, and may fail the load. `file_bytes` is the size of
     * the files that have been opened so far. What is read twice counts twice in `read_bytes`. */
    enum status (*on_read)(struct load_monitor *monitor, uint64_t read_bytes, uint64_t file_bytes,
                           struct error *err);
};
