/* daemon.h: the process's life: it listens, loads its models, serves, and drains on a signal. */
#pragma once

#include "server/process/options/options.h"

/* Returns once everything is freed: with ST_OK after SIGTERM or SIGINT, and otherwise with the
 * reason why the start-up failed. */
MUST_CHECK enum status daemon_run(const struct options *options, struct error *err);
