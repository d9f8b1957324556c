#include "text/tokenizer/family.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "text/tokenizer/stages.h"

const char *const special_role_keys[ROLE_COUNT] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
};

#define END_OF_TEXT "<|endoftext|>"
#define BERT_TOKENS NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"
#define ROBERTA_TOKENS "<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"
#define ALBERT_TOKENS "[CLS]", "[SEP]", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"
#define DEBERTA_TOKENS "[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"
#define XLNET_TOKENS "<s>", "</s>", "<unk>", "<sep>", "<pad>", "<cls>", "<mask>"
#define GPT2_TOKENS END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL, ""
#define QWEN_TOKENS NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT

static const struct class_layout bert_layout = {ROLE_CLS, ROLE_SEP, {"CAS", "CAS1BS"}};
static const struct class_layout funnel_layout = {ROLE_CLS, ROLE_SEP, {"2C0AS", "2C0AS1BS"}};
static const struct class_layout xlnet_layout = {ROLE_CLS, ROLE_SEP, {"AS2C", "AS1BS2C"}};
static const struct class_layout roberta_layout = {ROLE_CLS, ROLE_SEP, {"CAS", "CASSBS"}};
static const struct class_layout xlm_roberta_layout = {ROLE_BOS, ROLE_EOS, {"CAS", "CASSBS"}};
static const struct class_layout code_llama_layout = {ROLE_BOS, ROLE_EOS, {"CA", "CA1CB"}};
static const struct class_layout t5_layout = {ROLE_BOS, ROLE_EOS, {"AS", "ASBS"}};

static const struct own_role code_llama_roles[] = {
    {"prefix_token", "\u2581<PRE>"}, {"middle_token", "\u2581<MID>"},
    {"suffix_token", "\u2581<SUF>"}, {"eot_token", "\u2581<EOT>"},
    {"fill_token", "<FILL_ME>"},     {0},
};

/* TokenizersBackend, which reads tokenizer.json as it is. These model types get it whatever class
 * their files name. */
static const struct family plain = {
    .model_types =
        "EvollaModel aria beam bigbird_pegasus canary flex_olmo glm glm4 glm4_moe glm4_moe_lite "
        "glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode gradium_phonon_tts granite "
        "granitemoe granitemoehybrid granitemoeshared kimi_k25 kimi_linear kosmos-2 mimo_v2_flash "
        "minicpm_ocr minicpmv4_6 minicpmv4_7 ministral ministral3 mistral mistral3 mistral_large4 "
        "mixtral nemo_speechlm nystromformer olmo2 olmo3 olmo_hybrid omniasr pegasus_x persimmon "
        "pix2struct pixtral pocket_tts stablelm umt5 voxtral voxtral_realtime xlm-roberta-xl "
        "arctic chatlm cohere_asr ernie4_5 ernie4_5_moe fuyu h2ovl_chat hyperclovax "
        "hyperclovax_vlm internlm2 internlm3 iquestcoder jamba llava llava_next minicpm3 minicpmv "
        "minimax_m2 modernbert modernbert-decoder molmo molmo2 nemotron nvfp4 opencua openvla "
        "paddleocr_vl phi3 phi3_v phimoe smolvlm step3_vl vipllava",
    .keeps_file_stages = true,
    .needs_tokenizer_json = true,
};

/* These too get their own class whatever their files name, as published ones name a wrong one. */
static const char overruling_model_types[] =
    "hyperclovax_vision_v2 qwen2 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp siglip2";

static const struct family families[] = {
    {
        .classes = "Bert Electra LayoutLM Lxmert MobileBert SqueezeBert",
        .model_types = "align bark bert blip bros chinese_clip convbert distilbert electra ernie "
                       "flava git grounding-dino layoutlm lxmert megatron-bert mm-grounding-dino "
                       "mobilebert nomic_bert squeezebert tvp vilt visual_bert",
        .model = "WordPiece",
        .build = stages_bert,
        .layout = &bert_layout,
        .tokens = {BERT_TOKENS},
        .gives_token_types = true,
    },
    {
        .classes = "DistilBert",
        .model = "WordPiece",
        .build = stages_bert,
        .layout = &bert_layout,
        .tokens = {BERT_TOKENS},
    },
    {
        .classes = "ConvBert",
        .model = "WordPiece",
        .build = stages_bert,
        .keeps_file_stages = true,
        .layout = &bert_layout,
        .tokens = {BERT_TOKENS},
        .gives_token_types = true,
    },
    {
        .classes = "DPRContextEncoder DPRQuestionEncoder",
        .model_types = "dpr",
        .model = "WordPiece",
        .build = stages_dpr,
        .layout = &bert_layout,
        .tokens = {BERT_TOKENS},
        .gives_token_types = true,
    },
    {
        .classes = "Funnel",
        .model_types = "funnel",
        .model = "WordPiece",
        .build = stages_funnel,
        .layout = &funnel_layout,
        .tokens = {XLNET_TOKENS},
    },
    {
        .classes = "MPNet",
        .model_types = "mpnet",
        .model = "WordPiece",
        .build = stages_mpnet,
        .layout = &roberta_layout,
        .tokens = {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"},
        .mask_strips_left = true,
        .wraps_tokens = true,
    },
    {
        .classes = "Roberta Bart LED Longformer Mvp",
        .model_types =
            "bart bridgetower clap data2vec-text florence2 ibert led lilt longformer mra "
            "mvp roberta roberta-prelayernorm",
        .model = "BPE",
        .build = stages_roberta,
        .layout = &roberta_layout,
        .tokens = {ROBERTA_TOKENS},
    },
    {
        .classes = "Deberta",
        .model_types = "deberta",
        .model = "BPE",
        .build = stages_gpt2,
        .layout = &roberta_layout,
        .tokens = {DEBERTA_TOKENS},
        .gives_token_types = true,
    },
    {
        .classes = "GPT2",
        .model_types = "blip-2 codegen dbrx emu3 gpt2 gpt_neo gptj hyperclovax_vision_v2 "
                       "instructblip instructblipvideo jais2 opt phi starcoder2",
        .model = "BPE",
        .build = stages_gpt2,
        .tokens = {GPT2_TOKENS},
    },
    {
        /* Its models put the language and the task before a text, so it needs no layout. */
        .classes = "Whisper",
        .model_types = "whisper",
        .model = "BPE",
        .build = stages_gpt2,
        .lacks_layout = true,
        .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT},
    },
    {
        .classes = "CodeGen",
        .model = "BPE",
        .build = stages_gpt2,
        .tokens = {GPT2_TOKENS},
        .token_types_key = "return_token_type_ids",
    },
    {
        .classes = "GPTNeoX",
        .model_types = "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
        .model = "BPE",
        .build = stages_gpt_neox,
        .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL, "<|padding|>"},
    },
    {
        .classes = "Blenderbot",
        .model_types = "blenderbot",
        .model = "BPE",
        .build = stages_blenderbot,
        .tokens = {ROBERTA_TOKENS},
        .mask_strips_left = true,
    },
    {
        .classes = "Qwen2",
        .model_types = "audioflamingo3 colqwen2 cosmos3_omni dots3_note fun_asr_nano hunyuan_vl "
                       "internvl lighton_ocr llava_onevision1_5 moss_transcribe_diarize ovis2 "
                       "qianfan_ocr qwen2 qwen2_5_omni qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl "
                       "qwen3 qwen3_asr qwen3_moe qwen3_next qwen3_omni_moe qwen3_vl qwen3_vl_moe "
                       "vibevoice",
        .model = "BPE",
        .build = stages_qwen2,
        .tokens = {QWEN_TOKENS},
        .resets = RESETS_ALL,
    },
    {
        .classes = "Qwen3_5",
        .model_types =
            "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen4 qwen4_exp qwen4_moe "
            "qwen4_moe_text qwen4_text",
        .model = "BPE",
        .build = stages_qwen3_5,
        .needs_tokenizer_json = true,
        .tokens = {QWEN_TOKENS},
    },
    {
        .classes = "Cohere",
        .model_types = "aya_vision cohere cohere2",
        .model = "BPE",
        .build = stages_cohere,
        .tokens = {"<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>", "<UNK>", "<SEP>", "<PAD>", "<CLS>",
                   "<MASK_TOKEN>"},
        .resets = RESETS_UNCONFIGURED,
    },
    {
        .classes = "CLIP",
        .model_types = "aimv2 clip clipseg groupvit omdet-turbo oneformer owlv2 owlvit sam3 "
                       "sam3_video xclip",
        .model = "BPE",
        .build = stages_clip,
        .layout = &xlm_roberta_layout,
        .tokens = {"<|startoftext|>", END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT},
    },
    {
        .classes = "OpenAIGPT",
        .model_types = "openai-gpt",
        .model = "BPE",
        .build = stages_openai_gpt,
        .tokens = {[ROLE_UNK] = "<unk>"},
    },
    {
        .classes = "Herbert",
        .model = "BPE",
        .build = stages_herbert,
        .tokens = {NULL, NULL, "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
    },
    {
        .classes = "Llama Phi3",
        .model_types = "idefics idefics2",
        .model = "BPE",
        .build = stages_llama,
        .needs_tokenizer_json = true,
        .tokens = {"<s>", "</s>", "<unk>"},
    },
    {
        .classes = "CodeLlama",
        .model = "BPE",
        .build = stages_code_llama,
        .needs_tokenizer_json = true,
        .layout = &code_llama_layout,
        .tokens = {"<s>", "</s>", "<unk>"},
        .own_roles = code_llama_roles,
    },
    {
        .classes = "Gemma",
        .model_types = "diffusion_gemma gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text "
                       "recurrent_gemma shieldgemma2 t5gemma zaya",
        .model = "BPE",
        .build = stages_gemma,
        .needs_tokenizer_json = true,
        .tokens = {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"},
    },
    {
        .classes = "XLMRoberta",
        .model_types = "gte jina_embeddings_v3 metaclip_2 trocr xlm-roberta xmod",
        .model = "Unigram",
        .build = stages_xlm_roberta,
        .layout = &xlm_roberta_layout,
        .tokens = {ROBERTA_TOKENS},
    },
    {
        .classes = "Camembert",
        .model_types = "camembert",
        .model = "Unigram",
        .build = stages_camembert,
        .layout = &xlm_roberta_layout,
        .tokens = {ROBERTA_TOKENS},
        .extra_tokens = (const char *const[]){"<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED", NULL},
        .mask_strips_left = true,
    },
    {
        .classes = "Barthez",
        .model = "Unigram",
        .build = stages_barthez,
        .tokens = {ROBERTA_TOKENS},
        .mask_strips_left = true,
    },
    {
        .classes = "Albert",
        .model_types = "albert yoso",
        .model = "Unigram",
        .build = stages_albert,
        .layout = &bert_layout,
        .layout_use = LAYOUT_IF_FILE_HAS_NONE,
        .tokens = {ALBERT_TOKENS},
    },
    {
        .classes = "FNet",
        .model_types = "fnet",
        .keeps_file_stages = true,
        .needs_tokenizer_json = true,
        .tokens = {ALBERT_TOKENS},
        .gives_token_types = true,
    },
    {
        .classes = "RemBert",
        .model_types = "rembert",
        .model = "Unigram",
        .build = stages_rembert,
        .layout = &bert_layout,
        .layout_use = LAYOUT_IF_FILE_HAS_ONE,
        .tokens = {ALBERT_TOKENS},
        .resets = RESETS_UNCONFIGURED,
    },
    {
        .classes = "BigBird",
        .model_types = "big_bird",
        .model = "Unigram",
        .build = stages_big_bird,
        .layout = &bert_layout,
        .tokens = {"<s>", "</s>", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"},
        .mask_strips_left = true,
        .wraps_tokens = true,
    },
    {
        .classes = "DebertaV2",
        .model_types = "deberta-v2",
        .model = "Unigram",
        .build = stages_deberta_v2,
        .layout = &bert_layout,
        .tokens = {DEBERTA_TOKENS},
        .gives_token_types = true,
    },
    {
        .classes = "XLNet",
        .model_types = "xlnet",
        .model = "Unigram",
        .build = stages_xlnet,
        .layout = &xlnet_layout,
        .tokens = {XLNET_TOKENS},
        .extra_tokens = (const char *const[]){"<eop>", "<eod>", NULL},
        .mask_strips_left = true,
    },
    {
        .classes = "Siglip",
        .model_types = "siglip",
        .model = "Unigram",
        .build = stages_siglip,
        .layout = &t5_layout,
        .tokens = {NULL, "</s>", "<unk>", NULL, "</s>"},
    },
    {
        .classes = "T5",
        .model_types = "mt5 musicgen musicgen_melody switch_transformers t5",
        .model = "Unigram",
        .build = stages_t5,
        .layout = &t5_layout,
        .tokens = {NULL, "</s>", "<unk>", NULL, "<pad>"},
        .has_sentinels = true,
    },
};

/* The rest of transformers' classes: they tokenize in Python, add language codes, or take boxes or
 * entities with the text. A name that transformers lacks too means tokenizer.json as it is. */
static const struct family unsupported = {
    .classes =
        "Bartpho BertGeneration BertJapanese BertTokenizerLegacy Bertweet BioGpt BlenderbotSmall "
        "ByT5 CTRL Canine Clvp Cpm CpmAnt DPRReader Dia Ergo Esm Esmc FSMT "
        "FastSpeech2Conformer Flaubert GPTNeoXJapanese GPTSw3 Lasr LayoutLMv2 LayoutLMv3 LayoutXLM "
        "Luke M2M100 MBart MBart50 MLuke Marian MarkupLM Mgpstr MistralCommonBackend MyT5 Nllb "
        "Nougat PLBart Pegasus Perceiver Phobert Pop2Piano ProphetNet Rag Reformer RoCBert "
        "RoFormer SeamlessM4T SentencePieceBackend Siglip2 Speech2Text SpeechT5 Splinter "
        "Tapas Tipsv2 Udop VideoPrism Vits Wav2Vec2CTC Wav2Vec2PhonemeCTC XGLM XLM",
    .model_types =
        "bartpho bert-generation bert-japanese bertweet biogpt blenderbot-small canine clvp cpmant "
        "ctrl data2vec-audio dia ergo esm esmc esmfold2 fastspeech2_conformer flaubert fsmt "
        "gpt-sw3 gpt_neox_japanese hubert lasr_ctc lasr_encoder layoutlmv2 layoutlmv3 layoutxlm "
        "luke m2m_100 marian markuplm mbart mgp-str nllb-moe nougat pegasus perceiver phobert "
        "plbart pp_formulanet prophetnet rag reformer roc_bert roformer seamless_m4t "
        "seamless_m4t_v2 siglip2 speech_to_text speecht5 splinter tapas tipsv2 udop "
        "unispeech unispeech-sat videoprism vits wav2vec2 wav2vec2-bert wav2vec2-conformer "
        "xglm xlm",
};

static void drop_suffix(char *name, const char *suffix)
{
    size_t length = strlen(name);
    if (length > strlen(suffix) && strcmp(name + length - strlen(suffix), suffix) == 0)
        name[length - strlen(suffix)] = '\0';
}

static const struct family *find_by_class(const char *class_name)
{
    char stem[64];
    snprintf(stem, sizeof stem, "%s", class_name);
    drop_suffix(stem, "Fast");
    drop_suffix(stem, "Tokenizer");

    for (const struct family *family = families; family < families + COUNT_OF(families); family++)
        if (spec_lists(family->classes, stem))
            return family;
    return spec_lists(unsupported.classes, stem) ? &unsupported : &plain;
}

/* NULL if the type implies no class. */
static const struct family *find_by_model_type(const char *model_type)
{
    for (const struct family *family = families; family < families + COUNT_OF(families); family++)
        if (family->model_types && spec_lists(family->model_types, model_type))
            return family;
    if (spec_lists(unsupported.model_types, model_type))
        return &unsupported;
    return spec_lists(plain.model_types, model_type) ? &plain : NULL;
}

static const char *name_in(const json_t *config, const char *key)
{
    const char *name = json_string_value(spec_get(config, key));
    return name ? name : "";
}

static bool is_byte_level(const json_t *stage, const char *steps_key)
{
    const json_t *steps = spec_get(stage, steps_key);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (is_byte_level(json_array_get(steps, i), steps_key))
            return true;
    return spec_has_type(stage, "ByteLevel");
}

/* Some byte-level tokenizers are published as LlamaTokenizer, which would ruin them. */
static bool is_mistaken_for_llama(const char *class_name, const json_t *spec)
{
    return spec_lists("LlamaTokenizer LlamaTokenizerFast", class_name) &&
           (is_byte_level(spec_get(spec, "pre_tokenizer"), "pretokenizers") ||
            is_byte_level(spec_get(spec, "post_processor"), "processors") ||
            is_byte_level(spec_get(spec, "decoder"), "decoders"));
}

static enum status refuse(const char *key, const char *value, struct error *err)
{
    return fail(err, ST_UNSUPPORTED,
                "the tokenizer of %s \"%.64s\" is not supported; to use a tokenizer.json as it is, "
                "set tokenizer_class to \"TokenizersBackend\" in tokenizer_config.json",
                key, value);
}

enum status family_choose(const json_t *config, const json_t *model_config, const json_t *spec,
                          const struct family **family, struct error *err)
{
    const json_t *code = spec_get(config, "auto_map");
    if (json_is_array(code) || spec_get(code, "AutoTokenizer"))
        return fail(err, ST_UNSUPPORTED,
                    "\"auto_map\" in tokenizer_config.json says that the tokenizer is Python code, "
                    "which is not supported");

    const char *class_name = name_in(config, "tokenizer_class");
    if (!*class_name)
        class_name = name_in(model_config, "tokenizer_class");
    const char *model_type = name_in(model_config, "model_type");
    if (!*class_name && strcmp(model_type, "encoder-decoder") == 0)
        model_type = name_in(spec_get(model_config, "encoder"), "model_type");

    const struct family *implied = find_by_model_type(model_type);
    if (implied == &plain && !spec)
        implied = NULL;
    if (implied &&
        (!*class_name || implied == &plain || spec_lists(overruling_model_types, model_type))) {
        *family = implied;
        return implied == &unsupported ? refuse("model_type", model_type, err) : ST_OK;
    }

    /* A bare vocabulary that nothing describes can only be taken for BERT's. */
    if (!*class_name && !spec)
        class_name = "BertTokenizer";
    *family = is_mistaken_for_llama(class_name, spec) ? &plain : find_by_class(class_name);
    return *family == &unsupported ? refuse("tokenizer_class", class_name, err) : ST_OK;
}
