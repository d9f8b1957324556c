/* windows.h: the pieces that ONNX's convolutions, pools and other ops on images have in common. */
#pragma once

#include "models/onnx/import.h"

/* ONNX puts channels before the spatial axes, and we put them last. */
struct value *channels_last(struct graph *graph, struct value *x);
struct value *channels_first(struct graph *graph, struct value *x);

/* An attribute's number that must be from `least` to WINDOW_MAX_SIZE. */
int32_t window_bounded(struct import *import, const char *name, int64_t number, int32_t least);

/* The strides, dilations and padding along one of `axes` spatial axes, with one tap. */
struct window_axis import_window_axis(struct import *import, int axis, int axes);

/* The window over x. Without a `kernel_shape`, it has the size of the filters `w`. */
struct window import_window(struct import *import, const struct value *x, const struct value *w);

/* MaxPool's second output, for its input and its result. */
struct value *find_maxima(struct import *import, const struct window *window, struct value *x,
                          struct value *y);

void import_col2im(struct import *import);
void import_deformed_conv(struct import *import);
void import_max_unpool(struct import *import);
