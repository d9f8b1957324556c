/* log_once.h: keeps a warning that every request could cause from filling the log. */
#pragma once

#include <stdbool.h>

/* True only the first time that any thread asks about a subject. Its memory is small and fixed, so
 * a new subject may pass for an old one, and clients cannot make it true without end. */
bool log_is_first_mention(const char *subject);
