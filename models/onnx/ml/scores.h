/* scores.h: what the predictors of ai.onnx.ml do before and after their own arithmetic.
 *
 * The standard says little about two classes with one score, or a transform of one score. There
 * these follow ONNX Runtime, for which the exporters write. */
#pragma once

#include "models/onnx/lists.h"

/* Numbered as TreeEnsemble has them. */
enum transform {
    TRANSFORM_NONE,
    TRANSFORM_SOFTMAX,
    TRANSFORM_LOGISTIC,
    TRANSFORM_SOFTMAX_ZERO,
    TRANSFORM_PROBIT,
};

/* The first input as a matrix of that type. A vector is one row. */
struct value *import_features(struct import *import, enum dtype dtype);

/* Makes it a condition that the matrix has so many columns. */
void require_features(struct import *import, const struct value *x, int64_t count);

/* A list as a constant matrix with so many rows, transposed. */
struct value *import_columns(struct import *import, struct list list, int64_t count);

/* x @ weights, where the list has a row of them for each of the result's columns. */
struct value *weigh_features(struct import *import, struct value *x, struct list weights,
                             int64_t count);

/* From 'classlabels_strings' or the attribute of integers. Never empty, unless the graph fails. */
struct list attribute_labels(struct import *import, const char *integers);

enum transform attribute_transform(struct import *import);

/* Along each row. Only the probit changes a single column. */
struct value *transform_scores(struct graph *graph, struct value *scores, enum transform transform);

/* For each row, the label of its first highest score. */
struct value *pick_labels(struct graph *graph, struct value *scores, struct list labels);

/* The second label where a row's last score is over the threshold, or else the first. */
struct value *pick_of_two(struct graph *graph, struct value *scores, double threshold,
                          struct list labels);

/* One column of scores as those of two classes. The first class gets its opposite, which is 1 less
 * the score if that is a probability. */
struct value *score_two_classes(struct graph *graph, struct value *score, enum transform transform,
                                bool is_probability);

/* Sets a classifier's outputs. */
void set_prediction(struct import *import, struct value *labels, struct value *scores);
