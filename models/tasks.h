/* tasks.h: what a model is for, by the names that the Hugging Face hub gives to tasks.
 *
 * Not to be confused with `struct task`, which is a piece of one request's arithmetic. */
#pragma once

#define MODEL_TASK_LIST(X)                                              \
    X(FEATURE_EXTRACTION, "feature-extraction")                         \
    X(TEXT_RANKING, "text-ranking")                                     \
    X(TEXT_CLASSIFICATION, "text-classification")                       \
    X(TOKEN_CLASSIFICATION, "token-classification")                     \
    X(QUESTION_ANSWERING, "question-answering")                         \
    X(FILL_MASK, "fill-mask")                                           \
    X(TEXT_GENERATION, "text-generation")                               \
    X(TEXT2TEXT_GENERATION, "text2text-generation")                     \
    X(SUMMARIZATION, "summarization")                                   \
    X(TRANSLATION, "translation")                                       \
    X(IMAGE_FEATURE_EXTRACTION, "image-feature-extraction")             \
    X(IMAGE_CLASSIFICATION, "image-classification")                     \
    X(ZERO_SHOT_IMAGE_CLASSIFICATION, "zero-shot-image-classification") \
    X(OBJECT_DETECTION, "object-detection")                             \
    X(SPEECH_RECOGNITION, "automatic-speech-recognition")

#define MODEL_TASK_ENUM(id, name) TASK_##id,
enum model_task {
    TASK_NONE, /* a model of tensors */
    MODEL_TASK_LIST(MODEL_TASK_ENUM) MODEL_TASK_COUNT,
};

/* NULL for TASK_NONE. */
const char *model_task_name(enum model_task task);
