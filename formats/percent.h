/* percent.h: the percent-encoding of URLs. */
#pragma once

#include <stdbool.h>

/* In place. Returns false if an escape is broken, or stands for a NUL. */
bool percent_decode(char *text);
