/* inputs.h: the variables that a template sees for a conversation, as transformers prepares them.
 */
#pragma once

#include "text/template/chat.h"
#include "text/template/object.h"

/* Goes after the content of a message that is continued, and shows where to cut the prompt. */
#define CONTINUATION_MARK "CONTINUE_FINAL_MESSAGE_TAG"

/* What becomes of the messages' `tool_calls`. */
enum past_calls {
    PAST_CALLS_AS_GIVEN,
    PAST_CALLS_LEFT_OUT,
    PAST_CALLS_IN_CONTENT,
};

/* A dict. `tokens` is one of the model's special tokens by name. */
struct object chat_inputs(struct jinja *jinja, const struct conversation *conversation,
                          const struct dict *tokens, enum past_calls past_calls);
