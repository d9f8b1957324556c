/* prompts.c: hands the model the prompt that a request asks for, and names the key at fault. */
#include "server/api/text/call.h"

static void add_if_given(struct text_call *call, const char *name, const char *value)
{
    if (value)
        text_add_parameter(call, (struct parameter){name, PARAMETER_STRING, .string = value});
}

enum status text_choose_prompt(struct text_call *call, struct error *err)
{
    const struct text_info *info = call->model->text;
    const struct prompt *prompt = NULL;
    if (call->input_type && text_prompt_for(info, call->input_type, &prompt, err) != ST_OK) {
        call->faulty_key = call->input_type_key;
        error_prefix(err, "%s", call->faulty_key);
        return ST_INVALID;
    }

    if (call->prompt_name)
        prompt = text_find_prompt(info, call->prompt_name);

    if (call->id_lists && prompt && prompt->text.length > 0) {
        call->faulty_key = call->prompt_name ? "prompt_name" : call->input_type_key;
        return fail(err, ST_INVALID,
                    "%s: the prompt '%.100s' cannot go before token ids; send text",
                    call->faulty_key, prompt->name);
    }

    /* The name outranks the type only for the prompt: a query stays a query. */
    add_if_given(call, "input_type", call->input_type);
    add_if_given(call, "prompt_name", call->prompt_name);
    return ST_OK;
}
